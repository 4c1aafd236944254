//! Data sets of labelled images, and prefetching of their batches.

mod idx;
mod prefetch;

use std::path::Path;

use anyhow::{Result, ensure};

pub use self::prefetch::prefetch_batches;
use crate::backend::{Backend, Cpu, Examples};

impl Examples<Cpu> {
    /// Copies the examples to the device of `backend`.
    pub fn upload<B: Backend>(&self, backend: &B) -> Result<Examples<B>> {
        let pixels = backend.upload_bytes(&self.pixels)?;
        let labels = backend.upload_bytes(&self.labels)?;
        Ok(Examples { pixels, labels, count: self.count, features: self.features })
    }
}

/// A training set and a test set.
pub struct Dataset {
    /// The training set.
    pub train: Examples<Cpu>,
    /// The test set.
    pub test: Examples<Cpu>,
}

impl Dataset {
    /// Generates ten classes, each a low-amplitude random pattern under heavy noise.
    pub fn generate(features: usize, train_count: usize, test_count: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let patterns: Vec<u8> = (0..10 * features).map(|_| random.u8(..32)).collect();
        let mut generate_examples = |count| {
            let labels: Vec<u8> = (0..count).map(|_| random.u8(..10)).collect();
            let clean = labels.iter().flat_map(|&label| &patterns[usize::from(label) * features..][..features]);
            Examples { pixels: clean.map(|pixel| pixel + random.u8(..=224)).collect(), labels, count, features }
        };
        Self { train: generate_examples(train_count), test: generate_examples(test_count) }
    }

    /// Reads the four files of an MNIST-format data set, gzipped or not, from `directory`.
    pub fn load(directory: &Path) -> Result<Self> {
        let train = idx::read_examples(directory, "train")?;
        let test = idx::read_examples(directory, "t10k")?;
        ensure!(
            train.features == test.features,
            "{}: the training images have {} pixels, but the test images have {}",
            directory.display(),
            train.features,
            test.features
        );
        Ok(Self { train, test })
    }

    /// Returns the number of pixels in one image.
    pub fn feature_count(&self) -> usize {
        self.train.features
    }

    /// Returns one more than the highest label.
    pub fn class_count(&self) -> usize {
        self.train.labels.iter().chain(&self.test.labels).max().map_or(0, |&label| usize::from(label) + 1)
    }
}
