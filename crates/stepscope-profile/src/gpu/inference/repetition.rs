//! Detection of the loop in a sequence of symbols.
//!
//! The occurrences of a *marker* symbol cut the sequence into *segments*. Two consecutive segments are *alike* if their
//! lengths are close and most of their symbols agree by position. A marker *repeats* if most such pairs are alike, and
//! they cover most of the sequence. This tolerates setup code, an occasional extra kernel and shape-dependent kernels.
//!
//! Loops nest: epochs hold steps, and steps hold layers. The step is the innermost loop whose marker occurs only at the
//! level of steps, such as the upload of a batch. If there is none, it is the innermost loop that nothing
//! interrupts, or else the outermost loop. A loop that is known to be over layers is never taken for steps.

use std::cmp::Reverse;
use std::ops::Range;

/// A loop that has fewer iterations is not taken for steps.
pub(crate) const MIN_REPETITIONS: usize = 4;
/// The fraction by which the lengths of two alike segments may differ.
const MAX_LENGTH_DIFFERENCE: f64 = 0.1;
/// The number of markers whose segments are compared symbol by symbol in each search. It keeps the time linear.
const MAX_COMPARED_MARKERS: usize = 32;

/// The loop in whose every iteration a symbol occurs once, if it repeats at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum LoopLevel {
    Step,
    Layer,
    #[default]
    Unknown,
}

/// What is known about a symbol, apart from where it occurs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SymbolTraits {
    pub(super) level: LoopLevel,
    /// How well it marks the start of its loop's body. Among the markers of one loop, the greatest is chosen.
    pub(super) preference: u64,
}

/// A symbol, and the positions at which it occurs.
struct Marker {
    positions: Vec<usize>,
    traits: SymbolTraits,
}

/// The iterations of a loop, as one of its markers cuts them.
struct Iterations {
    /// The marker's segments, from the first alike pair to the last.
    segments: Vec<Range<usize>>,
    /// The number of alike pairs among them.
    alike_count: usize,
}

impl Iterations {
    /// Returns whether every pair is alike. The layers of consecutive steps are not, as other work separates them.
    fn is_uniform(&self) -> bool {
        self.alike_count + 1 == self.segments.len()
    }
}

/// Returns the positions of each step in `sequence`, whose symbols index `traits`, or `None` if it has no steps.
///
/// The steps are consecutive, and each starts with its marker.
pub(super) fn find_repetition(sequence: &[u32], traits: &[SymbolTraits]) -> Option<Vec<Range<usize>>> {
    let mut markers: Vec<_> = traits.iter().map(|&traits| Marker { positions: Vec::new(), traits }).collect();
    for (position, &symbol) in sequence.iter().enumerate() {
        markers[symbol as usize].positions.push(position);
    }
    // Comparing lengths alone takes linear time over all markers, and rejects most.
    markers.retain(|marker| marker.find_iterations(sequence.len(), |_, _| true).is_some());
    markers.sort_by_key(|marker| (marker.positions.len(), Reverse(marker.traits.preference)));
    let has_alike_symbols = |segment: Range<usize>, next: Range<usize>| {
        let pairs = sequence[segment].iter().zip(&sequence[next]);
        2 * pairs.clone().filter(|(symbol, other)| symbol == other).count() > pairs.len()
    };
    let compare = |marker: &Marker| marker.find_iterations(sequence.len(), has_alike_symbols);
    let has_uniform_lengths =
        |marker: &&Marker| marker.find_iterations(sequence.len(), |_, _| true).is_some_and(|found| found.is_uniform());
    let inner_markers = markers.iter().rev();
    let mut searched_markers =
        (inner_markers.clone().filter(|marker| marker.traits.level == LoopLevel::Step).take(MAX_COMPARED_MARKERS))
            .chain(inner_markers.filter(has_uniform_lengths).take(MAX_COMPARED_MARKERS))
            .chain(markers.iter().take(MAX_COMPARED_MARKERS));
    let (found_marker, found) = searched_markers.find_map(|marker| Some((marker, compare(marker)?)))?;

    // That marker may be missing from some iterations, so the loop's other markers are compared with it.
    let occurrence_count = found_marker.positions.len();
    let same_loop_counts = occurrence_count - 1..=occurrence_count + occurrence_count / 2;
    markers.retain(|marker| same_loop_counts.contains(&marker.positions.len()));
    if markers.iter().any(|marker| marker.traits.level == LoopLevel::Layer) {
        return None;
    }
    markers.sort_by_key(|marker| Reverse(marker.traits.preference));
    let candidates: Vec<_> = markers.iter().take(MAX_COMPARED_MARKERS).filter_map(compare).chain([found]).collect();
    // A trace that starts or ends inside a step has one iteration more by some markers than by others.
    let min_alike_count = candidates.iter().map(|iterations| iterations.alike_count).max()? - 1;
    let iterations = candidates.into_iter().find(|iterations| iterations.alike_count >= min_alike_count)?;
    (iterations.segments.len() >= MIN_REPETITIONS).then_some(iterations.segments)
}

impl Marker {
    /// Returns its iterations, if it repeats in a sequence of `sequence_len` symbols.
    fn find_iterations(
        &self,
        sequence_len: usize,
        has_alike_symbols: impl Fn(Range<usize>, Range<usize>) -> bool,
    ) -> Option<Iterations> {
        let &[.., second_last, last] = &self.positions[..] else { return None };
        // No marker ends the last segment, so it is taken to be as long as the one before it.
        let last_segment = last..sequence_len.min(2 * last - second_last);
        let segments: Vec<_> =
            self.positions.array_windows().map(|&[start, end]| start..end).chain([last_segment]).collect();
        let mut is_in_alike_pair = vec![false; segments.len()];
        let mut alike_count = 0;
        for (index, [segment, next]) in segments.array_windows().enumerate() {
            let length_difference = segment.len().abs_diff(next.len()) as f64;
            if length_difference <= MAX_LENGTH_DIFFERENCE * segment.len() as f64
                && has_alike_symbols(segment.clone(), next.clone())
            {
                is_in_alike_pair[index..=index + 1].fill(true);
                alike_count += 1;
            }
        }
        let covered_len: usize = segments
            .iter()
            .zip(&is_in_alike_pair)
            .filter(|(_, is_alike)| **is_alike)
            .map(|(segment, _)| segment.len())
            .sum();
        let first = is_in_alike_pair.iter().position(|&is_alike| is_alike)?;
        let last = is_in_alike_pair.iter().rposition(|&is_alike| is_alike)?;
        (2 * alike_count > segments.len() - 1 && 2 * covered_len > sequence_len)
            .then(|| Iterations { segments: segments[first..=last].to_vec(), alike_count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYMBOL_COUNT: u32 = 100;

    fn count_iterations(sequence: &[u32]) -> Option<usize> {
        let traits = [SymbolTraits::default(); SYMBOL_COUNT as usize];
        find_repetition(sequence, &traits).map(|iterations| iterations.len())
    }

    /// Returns a step of an embedding, identical layers and a head, each with its own symbols below 60.
    fn generate_step(random: &mut fastrand::Rng) -> Vec<u32> {
        let layer: Vec<u32> = (0..random.usize(3..20)).map(|_| random.u32(10..40)).collect();
        let head = (0..random.usize(2..10)).map(|_| random.u32(40..60));
        let head = Vec::from_iter(head);
        [vec![0], layer.repeat(random.usize(4..13)), head].concat()
    }

    #[test]
    fn steps_are_found_despite_setup_code_layers_and_varying_kernels() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let step = generate_step(&mut random);
            let step_count = random.usize(5..40);
            let mut sequence: Vec<u32> = (0..random.usize(..step.len())).map(|_| random.u32(60..80)).collect();
            for _ in 0..step_count {
                let mut varied = step.clone();
                varied[random.usize(1..step.len())] = random.u32(80..SYMBOL_COUNT);
                sequence.extend(varied);
            }
            let count = count_iterations(&sequence);
            assert!(count.is_some_and(|count| count.abs_diff(step_count) <= 1), "seed {seed}: {count:?}, {step_count}");
        }
    }

    #[test]
    fn neither_random_symbols_nor_the_layers_of_three_steps_are_steps() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sequence: Vec<u32> = (0..random.usize(20..500)).map(|_| random.u32(..SYMBOL_COUNT)).collect();
            assert_eq!(count_iterations(&sequence), None, "seed {seed}");
            assert_eq!(count_iterations(&generate_step(&mut random).repeat(3)), None, "seed {seed}");
        }
    }
}
