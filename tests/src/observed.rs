//! The calls that a child made to the NVTX tool and the fake driver.

use std::collections::HashMap;

use doubles::{Call, Event, Line};

/// A range that the NVTX tool logged.
#[derive(Debug)]
pub struct ObservedRange {
    /// Its name, color and payload.
    pub event: Event,
    /// Whether it is a push/pop range, as opposed to a start/end range.
    pub pushed: bool,
    /// The indices in [`Observed::lines`] of the calls that opened and closed it.
    pub lines: [usize; 2],
    /// The ids of the threads that opened and closed it.
    pub threads: [i32; 2],
    /// Its duration.
    pub nanoseconds: u64,
}

/// The call log and the stderr of a child.
#[derive(Debug)]
pub struct Observed {
    /// Every call, in order.
    pub lines: Vec<Line>,
    /// The ranges, in the order in which they opened.
    pub ranges: Vec<ObservedRange>,
    /// The child's stderr.
    pub stderr: String,
}

impl Observed {
    /// Parses `log` and matches the ends of its ranges. It panics unless each range closed exactly once.
    pub(crate) fn new(log: &str, stderr: String) -> Self {
        let lines: Vec<Line> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let mut stacks = HashMap::<_, Vec<_>>::new();
        let mut started = HashMap::new();
        let mut ranges = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            let closed = match &line.call {
                Call::Push(event) => {
                    stacks.entry(line.thread).or_default().push((index, event));
                    continue;
                }
                Call::Start(id, event) => {
                    started.insert(id, (index, event));
                    continue;
                }
                Call::Pop => stacks.entry(line.thread).or_default().pop(),
                Call::End(id) => started.remove(id),
                _ => continue,
            };
            let (start, event) = closed.unwrap_or_else(|| panic!("{line:?} has no matching open range"));
            ranges.push(ObservedRange {
                event: event.clone(),
                pushed: matches!(line.call, Call::Pop),
                lines: [start, index],
                threads: [lines[start].thread, line.thread],
                nanoseconds: line.at - lines[start].at,
            });
        }
        assert!(started.is_empty() && stacks.values().all(Vec::is_empty), "unclosed ranges: {stacks:?} {started:?}");
        ranges.sort_by_key(|range| range.lines);
        Self { lines, ranges, stderr }
    }

    /// Returns the ranges named `name`.
    pub fn named(&self, name: &str) -> Vec<&ObservedRange> {
        self.ranges.iter().filter(|range| range.event.name == name).collect()
    }

    /// Returns the range named `name`. It panics unless there is exactly one.
    pub fn only(&self, name: &str) -> &ObservedRange {
        match self.named(name)[..] {
            [range] => range,
            ref ranges => panic!("expected one range named {name:?}, found {} in {}", ranges.len(), self.outline()),
        }
    }

    /// Returns the marks, in order.
    pub fn marks(&self) -> Vec<&Event> {
        self.lines
            .iter()
            .filter_map(|line| if let Call::Mark(event) = &line.call { Some(event) } else { None })
            .collect()
    }

    /// Returns the context that was current in each call of the driver's `function`.
    pub fn cuda_calls(&self, function: &str) -> Vec<usize> {
        let get_context = |line: &Line| match &line.call {
            Call::Cuda(name, context) if name == function => Some(*context),
            _ => None,
        };
        self.lines.iter().filter_map(get_context).collect()
    }

    /// Returns the warnings that stepscope printed, without their prefix.
    pub fn notices(&self) -> Vec<&str> {
        self.stderr.lines().filter_map(|line| line.strip_prefix("stepscope: ")).collect()
    }

    /// Asserts that stepscope printed exactly one warning, and that it contains `substring`.
    #[track_caller]
    pub fn assert_one_notice(&self, substring: &str) {
        assert!(matches!(self.notices()[..], [warning] if warning.contains(substring)), "{}", self.stderr);
    }

    /// Formats the calls as one line.
    ///
    /// `a(…)` is a push/pop range, `a[…]a` a start/end range, `!a` a mark and `S` a sync by stepscope. `ON` and
    /// `OFF` are `cuProfilerStart` and `cuProfilerStop`.
    pub fn outline(&self) -> String {
        let format_call = |line: &Line| match &line.call {
            Call::Mark(event) => Some(format!("!{}", event.name)),
            Call::Cuda(name, _) if name == "cuProfilerStart" => Some("ON".into()),
            Call::Cuda(name, _) if name == "cuProfilerStop" => Some("OFF".into()),
            _ => None,
        };
        let mut tokens: Vec<Option<String>> = self.lines.iter().map(format_call).collect();
        for ObservedRange { event: Event { name, .. }, pushed, lines: [start, end], .. } in &self.ranges {
            if name == "stepscope.sync" {
                tokens[*start] = Some("S".into());
            } else if *pushed {
                tokens[*start] = Some(format!("{name}("));
                tokens[*end] = Some(")".into());
            } else {
                tokens[*start] = Some(format!("{name}["));
                tokens[*end] = Some(format!("]{name}"));
            }
        }
        let tokens: Vec<String> = tokens.into_iter().flatten().collect();
        tokens.join(" ").replace("( ", "(").replace(" )", ")")
    }
}
