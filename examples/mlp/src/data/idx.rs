//! IDX, the format of MNIST: two zero bytes, an element type, a number of dimensions, their big-endian sizes, and
//! then the elements.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;

use crate::backend::{Cpu, Examples};

const UNSIGNED_BYTE_TYPE: u8 = 0x08;
const MAX_ELEMENT_BYTES: u64 = 4 << 30;
const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];

/// The contents of an IDX file with `RANK` dimensions.
#[derive(Debug, PartialEq)]
struct IdxArray<const RANK: usize> {
    sizes: [usize; RANK],
    elements: Vec<u8>,
}

/// Reads the images and labels whose names start with `split`.
pub(super) fn read_examples(directory: &Path, split: &str) -> Result<Examples<Cpu>> {
    let IdxArray { sizes: [count, height, width], elements: pixels } =
        find_and_read_array(directory, &format!("{split}-images"))?;
    let IdxArray { sizes: [label_count], elements: labels } =
        find_and_read_array(directory, &format!("{split}-labels"))?;
    ensure!(count == label_count, "{}: `{split}` has {count} images but {label_count} labels", directory.display());
    Ok(Examples { pixels, labels, count, features: height * width })
}

/// Reads the IDX file in `directory` whose name starts with `stem`, and decompresses it if it is gzipped.
fn find_and_read_array<const RANK: usize>(directory: &Path, stem: &str) -> Result<IdxArray<RANK>> {
    // Mirrors of MNIST differ in the character before `idx`.
    let names = [('-', ""), ('-', ".gz"), ('.', ""), ('.', ".gz")]
        .map(|(separator, extension)| format!("{stem}{separator}idx{RANK}-ubyte{extension}"));
    let path = names.iter().map(|name| directory.join(name)).find(|path| path.is_file());
    let path = path.with_context(|| format!("{} has no {} or {}", directory.display(), names[0], names[1]))?;
    let read = || {
        let mut file = BufReader::new(File::open(&path)?);
        // Browsers may decompress a download and keep its name, so gzip is detected by content.
        if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
            parse_array(MultiGzDecoder::new(file))
        } else {
            parse_array(file)
        }
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Parses an IDX file of unsigned bytes. Fails unless it has exactly the length that its header declares.
fn parse_array<const RANK: usize>(mut input: impl Read) -> Result<IdxArray<RANK>> {
    let mut read_word = || {
        let mut bytes = [0; 4];
        input.read_exact(&mut bytes).context("its header is truncated or corrupt").map(|()| bytes)
    };
    ensure!(
        read_word()? == [0, 0, UNSIGNED_BYTE_TYPE, RANK as u8],
        "it is not an IDX file of bytes in {RANK} dimensions"
    );
    let mut sizes = [0; RANK];
    for size in &mut sizes {
        *size = u32::from_be_bytes(read_word()?) as usize;
    }
    let expected_len = sizes.iter().fold(1_u64, |product, &size| product.saturating_mul(size as u64));
    ensure!(
        (1..=MAX_ELEMENT_BYTES).contains(&expected_len),
        "its sizes are {sizes:?}, but it must hold from 1 byte to 4 GiB"
    );

    let mut elements = Vec::new();
    // Reading one extra byte detects trailing data, and makes gzip verify its checksum.
    input.take(expected_len + 1).read_to_end(&mut elements)?;
    let actual_len = elements.len() as u64;
    ensure!(actual_len >= expected_len, "it is truncated: it has {actual_len} of {expected_len} bytes");
    ensure!(actual_len == expected_len, "it has more than the {expected_len} bytes that its header declares");
    Ok(IdxArray { sizes, elements })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_valid_file_is_parsed_and_a_truncated_or_corrupt_one_is_rejected() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let sizes = [(); 3].map(|()| random.u32(1..5));
            let mut file = vec![0, 0, UNSIGNED_BYTE_TYPE, 3];
            file.extend(sizes.iter().flat_map(|size| size.to_be_bytes()));
            file.extend((0..sizes.iter().product()).map(|_| random.u8(..)));
            assert_eq!(
                parse_array(&file[..]).unwrap(),
                IdxArray { sizes: sizes.map(|size| size as usize), elements: file[16..].to_vec() }
            );
            assert!(parse_array::<3>(&file[..random.usize(..file.len())]).is_err());

            file[random.usize(..16)] ^= random.u8(1..);
            assert!(parse_array::<3>(&file[..]).is_err());
        }
    }
}
