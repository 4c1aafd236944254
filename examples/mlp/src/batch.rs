//! Batches of example indices, in sequential or shuffled order.

/// Every `stride`th example from `first`, modulo the example count. A kernel can gather it without an index buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    pub(crate) first: usize,
    pub(crate) stride: usize,
    pub(crate) rows: usize,
}

impl Batch {
    /// Returns the index of each row's example, in a data set of `example_count` examples.
    pub(crate) fn example_indices(self, example_count: usize) -> impl Iterator<Item = usize> {
        (0..self.rows).map(move |row| (self.first + row * self.stride) % example_count)
    }
}

/// Returns batches that visit each of `example_count` examples once. The last batch may be short.
pub fn sequential_batches(example_count: usize, rows: usize) -> impl Iterator<Item = Batch> {
    (0..example_count).step_by(rows).map(move |first| Batch { first, stride: 1, rows: rows.min(example_count - first) })
}

/// Returns an infinite sequence of full batches. Each epoch has a random start, and a random stride that is coprime
/// with `example_count` and so visits every example.
pub fn shuffled_batches(example_count: usize, rows: usize, seed: u64) -> impl Iterator<Item = Batch> + Clone {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut first = 0;
    let mut stride = 1;
    (0_usize..).map(move |step| {
        if step % example_count.div_ceil(rows) == 0 {
            first = random.usize(..example_count);
            stride =
                (random.usize(1..=example_count)..).find(|&stride| are_coprime(stride, example_count)).unwrap_or(1);
        }
        let batch = Batch { first, stride, rows };
        first = (first + rows * stride) % example_count;
        batch
    })
}

/// Returns whether the greatest common divisor of `a` and `b` is 1, by Euclid's algorithm.
fn are_coprime(a: usize, b: usize) -> bool {
    if b == 0 { a == 1 } else { are_coprime(b, a % b) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_epoch_visits_every_example() {
        for (example_count, rows) in [(60, 6), (61, 7), (1, 4), (5, 9)] {
            let mut batches = shuffled_batches(example_count, rows, 3);
            for _ in 0..5 {
                let epoch = batches.by_ref().take(example_count.div_ceil(rows));
                assert_eq!(
                    epoch.flat_map(|batch| batch.example_indices(example_count)).collect::<BTreeSet<_>>().len(),
                    example_count
                );
            }
            assert!(
                sequential_batches(example_count, rows)
                    .flat_map(|batch| batch.example_indices(example_count))
                    .eq(0..example_count)
            );
        }
    }
}
