//! The corpus, and the loader that cuts it into batches. A token is a byte.

use std::path::Path;
use std::sync::mpsc;
use std::{fs, iter, thread};

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};
use fastrand::Rng;

use crate::options::Options;

pub(crate) const VOCABULARY_SIZE: usize = 256;
const EVAL_BATCH_COUNT: usize = 4;

/// A text, split into a training part and a held-out part.
pub(crate) struct Corpus {
    train: Vec<u8>,
    held_out: Vec<u8>,
}

impl Corpus {
    /// Reads `path`, or generates a text if there is none, and holds out its last tenth.
    pub(crate) fn load(path: Option<&Path>, max_length: usize, rng: &mut Rng) -> Result<Self> {
        let mut train = match path {
            Some(path) => fs::read(path).with_context(|| format!("cannot read {}", path.display()))?,
            None => generate_text(rng),
        };
        let byte_count = train.len();
        let held_out = train.split_off(byte_count - byte_count / 10);
        ensure!(
            held_out.len() > max_length,
            "the text has {byte_count} bytes; its held-out tenth must be longer than --max-length ({max_length})"
        );
        Ok(Self { train, held_out })
    }

    /// Samples the batches of an evaluation, at the maximum length.
    pub(crate) fn sample_eval_batches(&self, options: &Options, rng: &mut Rng) -> Vec<Batch> {
        let sample = || Batch::sample(&self.held_out, options.batch.get(), options.max_length.get(), rng);
        iter::repeat_with(sample).take(EVAL_BATCH_COUNT).collect()
    }

    /// Returns the micro-batches of each step. Those of one step share a random length, as with length bucketing.
    pub(crate) fn into_loader(self, options: &Options, mut rng: Rng) -> Result<Box<dyn Iterator<Item = Vec<Batch>>>> {
        let lengths = options.min_length()..=options.max_length.get();
        let Options { batch, micro_batches, steps, .. } = *options;
        let sample_step = move || {
            let _range = stepscope::range!("data.sample");
            let length = rng.usize(lengths.clone());
            (0..micro_batches.get()).map(|_| Batch::sample(&self.train, batch.get(), length, &mut rng)).collect()
        };
        let mut batches = iter::repeat_with(sample_step).take(steps.get());
        if options.prefetch == 0 {
            return Ok(Box::new(batches));
        }
        let (sender, receiver) = mpsc::sync_channel(options.prefetch.into());
        thread::Builder::new()
            .name("loader".into())
            .spawn(move || batches.try_for_each(|step_batches| sender.send(step_batches)))
            .context("cannot start the loader thread")?;
        Ok(Box::new(receiver.into_iter()))
    }
}

/// Generates a Markov chain of random words, so that there is both spelling and word order to learn.
fn generate_text(rng: &mut Rng) -> Vec<u8> {
    const BYTE_COUNT: usize = 1 << 20;
    const WORD_COUNT: usize = 500;
    const SUCCESSOR_COUNT: usize = 4;

    let generate_word = |_| (0..rng.usize(2..=8)).map(|_| rng.u8(b'a'..=b'z')).chain(*b" ").collect();
    let words: Vec<Vec<u8>> = (0..WORD_COUNT).map(generate_word).collect();
    let successors: Vec<usize> = (0..WORD_COUNT * SUCCESSOR_COUNT).map(|_| rng.usize(..WORD_COUNT)).collect();
    let mut text = Vec::new();
    let mut word_index = 0;
    while text.len() < BYTE_COUNT {
        text.extend(&words[word_index]);
        word_index = successors[word_index * SUCCESSOR_COUNT + rng.usize(..SUCCESSOR_COUNT)];
    }
    text
}

/// Sequences of one length, in host memory.
pub(crate) struct Batch {
    length: usize,
    inputs: Vec<u32>,
    /// The token that follows each input.
    targets: Vec<u32>,
}

/// A [`Batch`] on the device.
pub(crate) struct DeviceBatch {
    /// Shape: (sequences, length).
    pub(crate) inputs: Tensor,
    /// Shape: (sequences * length).
    pub(crate) targets: Tensor,
}

impl Batch {
    /// Cuts `sequence_count` sequences from `text`, at random offsets.
    fn sample(text: &[u8], sequence_count: usize, length: usize, rng: &mut Rng) -> Self {
        let mut batch = Self { length, inputs: Vec::new(), targets: Vec::new() };
        for _ in 0..sequence_count {
            let tokens = text[rng.usize(..text.len() - length)..].iter().copied().map(u32::from);
            batch.inputs.extend(tokens.clone().take(length));
            batch.targets.extend(tokens.skip(1).take(length));
        }
        batch
    }

    pub(crate) fn token_count(&self) -> usize {
        self.inputs.len()
    }

    /// Copies the batch to `device`.
    #[stepscope::profiled(name = "data.upload")]
    pub(crate) fn upload(&self, device: &Device) -> Result<DeviceBatch> {
        Ok(DeviceBatch {
            inputs: Tensor::from_slice(&self.inputs, (self.token_count() / self.length, self.length), device)?,
            targets: Tensor::from_slice(&self.targets, self.token_count(), device)?,
        })
    }
}
