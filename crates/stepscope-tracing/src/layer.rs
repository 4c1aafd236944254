//! The layer, and its builder methods.

use std::fmt;

use stepscope_core::{Attributes, Color, Level, MarkText, Range, Step, is_enabled};
use stepscope_model::StepKind;
use tracing_core::span::{self, Id};
use tracing_core::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::callsite::{CallsiteCache, CallsiteInfo, SpanConfig, StepMode};
use crate::entered::{self, EnteredSpan};
use crate::fields::{ApplyFields, Message};
use crate::last_span_cache;
use crate::rules::{Rules, Selector};
use crate::span_step;

/// Creates a layer that turns spans into ranges and events into marks. It filters nothing out for other layers.
pub fn layer() -> RangeLayer {
    RangeLayer {
        colors: Rules::EMPTY,
        levels: Rules::EMPTY,
        step_span: None,
        records_event_messages: false,
        callsites: CallsiteCache::default(),
    }
}

/// The layer that [`layer`] returns. Its methods style spans whose source you cannot edit.
///
/// A span's own fields come first, then a rule for its name, then the rule for its longest matching target.
/// A target is a module path, and covers the modules below it.
#[must_use = "a layer does nothing until it is added to a subscriber"]
pub struct RangeLayer {
    colors: Rules<u32>,
    levels: Rules<Level>,
    step_span: Option<(String, StepMode)>,
    records_event_messages: bool,
    callsites: CallsiteCache,
}

impl RangeLayer {
    /// Makes each span called `name` a training step: an `iteration` opens around it, unless one is open already.
    ///
    /// The step lasts from the span's first entry to its last exit, on any threads, so the span can be a future's.
    pub fn step(mut self, name: impl Into<String>) -> Self {
        self.step_span = Some((name.into(), StepMode::PerSpan));
        self
    }

    /// Like [`Self::step`], but makes each entry a step, for a loop that enters one span again and again.
    pub fn step_per_entry(mut self, name: impl Into<String>) -> Self {
        self.step_span = Some((name.into(), StepMode::PerEntry));
        self
    }

    /// Colors the spans called `name`.
    pub fn color_for_name(mut self, name: impl Into<String>, argb: u32) -> Self {
        self.colors.add(Selector::Name(name.into()), argb);
        self
    }

    /// Colors the spans and events under `target`.
    pub fn color_for_target(mut self, target: impl Into<String>, argb: u32) -> Self {
        self.colors.add(Selector::Target(target.into()), argb);
        self
    }

    /// Sets the sync level of the spans called `name`.
    pub fn level_for_name(mut self, name: impl Into<String>, level: Level) -> Self {
        self.levels.add(Selector::Name(name.into()), level);
        self
    }

    /// Sets the sync level of the spans under `target`.
    pub fn level_for_target(mut self, target: impl Into<String>, level: Level) -> Self {
        self.levels.add(Selector::Target(target.into()), level);
        self
    }

    /// Stores the text of events in recordings, up to 128 bytes each.
    ///
    /// Logs can hold secrets, so by default a recording names an event by its call site. NVTX gets the text either way.
    pub fn with_event_messages(mut self, enabled: bool) -> Self {
        self.records_event_messages = enabled;
        self
    }

    /// Returns the result of the layer's rules for a callsite, computing it on first use.
    #[inline]
    fn get_callsite_info(&self, metadata: &'static Metadata<'static>) -> &CallsiteInfo {
        self.callsites.get_or_insert(metadata, |callsite| {
            let attributes = Attributes {
                color: self.colors.find_value(metadata).map_or(Color::FromName, Color::Argb),
                level: self.levels.find_value(metadata).unwrap_or(Level::Finest),
                ..Attributes::DEFAULT
            };
            let step_mode = self.step_span.as_ref().filter(|(name, _)| name == metadata.name()).map(|&(_, mode)| mode);
            let opens_range = step_mode.is_none() || metadata.name() != StepKind::TRAINING_NAME;
            SpanConfig { callsite, attributes, step_mode, opens_range }
        })
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for RangeLayer {
    fn on_new_span(&self, new_span: &span::Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if !is_enabled() {
            return;
        }
        let info = self.get_callsite_info(new_span.metadata());
        let mut config = info.config;
        if info.has_known_fields
            && let Some(span) = context.span(id)
        {
            new_span.record(&mut ApplyFields(&mut config.attributes));
            span.extensions_mut().replace(config);
        }
        last_span_cache::store(&self.callsites, id, config);
    }

    fn on_record(&self, id: &Id, values: &span::Record<'_>, context: Context<'_, S>) {
        if is_enabled()
            && let Some(span) = context.span(id)
            && let Some(SpanConfig { attributes, .. }) = span.extensions_mut().get_mut()
        {
            values.record(&mut ApplyFields(attributes));
            last_span_cache::invalidate_all();
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if !is_enabled() {
            return;
        }
        let look_up_config = || {
            let span = context.span(id)?;
            let info = self.get_callsite_info(span.metadata());
            let stored = info.has_known_fields.then(|| span.extensions().get().copied()).flatten();
            Some(stored.unwrap_or(info.config))
        };
        let Some(config) = &last_span_cache::take(&self.callsites, id).or_else(look_up_config) else { return };
        let step = match config.step_mode {
            None => Step::default(),
            Some(StepMode::PerSpan) => context.span(id).map_or_default(|span| span_step::enter(&span)),
            Some(StepMode::PerEntry) => stepscope_core::step_unless_nested(),
        };
        let range =
            if config.opens_range { Range::open(config.callsite, &config.attributes) } else { Range::default() };
        entered::push(EnteredSpan { span: id.clone(), _range: range, _step: step });
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        if is_enabled() {
            entered::exit(id);
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if !is_enabled() {
            return;
        }
        let info = self.get_callsite_info(event.metadata());
        let mut attributes = info.config.attributes;
        if info.has_known_fields {
            event.record(&mut ApplyFields(&mut attributes));
        }
        let message = Message::from_event(event);
        let text = message.as_ref().map(|text| MarkText { text, is_recorded: self.records_event_messages });
        stepscope_core::mark(info.config.callsite, text, &attributes);
    }
}

impl fmt::Debug for RangeLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RangeLayer")
            .field("colors", &self.colors)
            .field("levels", &self.levels)
            .field("step_span", &self.step_span)
            .field("records_event_messages", &self.records_event_messages)
            .finish_non_exhaustive()
    }
}
