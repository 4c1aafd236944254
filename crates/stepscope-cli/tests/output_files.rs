//! Output files replace only stepscope's own, and do so atomically.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use stepscope_tests::Recorded;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/version-1.stepscope");
/// The start of a page that the first release wrote.
const RELEASED_PAGE: &str = r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>mlp · stepscope</title>
"#;

/// Runs a shell `script` in `directory`, with `$STEPSCOPE` and `$SAMPLE` set.
fn run_script(directory: impl AsRef<Path>, script: &str) -> Output {
    let mut command = Command::new("sh");
    command.env("STEPSCOPE", env!("CARGO_BIN_EXE_stepscope")).env("SAMPLE", SAMPLE);
    command.current_dir(directory).args(["-c", script]).output().unwrap()
}

fn read_all_files(directory: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn html_replaces_only_a_report_page_or_an_empty_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("page.html");
    let cases = [
        (RELEASED_PAGE, true),
        ("", true),
        ("<?xml version=\"1.0\"?><project/>", false),
        ("<!doctype html><title>My notes · stepscope</title>", false),
    ];
    for (content, is_replaceable) in cases {
        fs::write(&path, content).unwrap();
        let status = run_script(&directory, "$STEPSCOPE report $SAMPLE --html page.html").status;
        assert_eq!(status.success(), is_replaceable, "{content}");
        assert_eq!(fs::read_to_string(&path).unwrap() != content, is_replaceable, "{content}");
    }
}

#[test]
fn run_refuses_a_bad_html_path_before_it_starts_the_command() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("notes.html"), "<p>notes</p>").unwrap();
    for path in ["notes.html", "absent/page.html", "absent/", ".", "notes.html/page.html"] {
        let output = run_script(&directory, &format!("$STEPSCOPE run --html {path} echo started"));
        assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{path}: {output:?}");
    }
    assert_eq!(read_all_files(&directory).len(), 1);
    assert_eq!(run_script(&directory, "$STEPSCOPE run -o out --html out/page.html echo started").stdout, b"started\n");
}

#[test]
fn a_full_disk_leaves_the_previous_page_and_export_unchanged() {
    for arguments in ["report $SAMPLE --html page.html", "export $SAMPLE -o ."] {
        let directory = tempfile::tempdir().unwrap();
        assert!(run_script(&directory, &format!("$STEPSCOPE {arguments}")).status.success());
        let expected = read_all_files(&directory);
        let output = run_script(&directory, &format!("ulimit -f 8; $STEPSCOPE {arguments}"));
        assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("cannot write"));
        assert!(read_all_files(&directory) == expected, "{arguments}");
    }
}

#[test]
fn a_new_page_follows_the_umask_and_a_replaced_one_keeps_its_mode_and_symlink() {
    let directory = tempfile::tempdir().unwrap();
    let page_path = directory.path().join("page.html");
    let link_path = directory.path().join("link.html");
    symlink("page.html", &link_path).unwrap();
    for umask in ["027", "077", "000"] {
        let output = run_script(&directory, &format!("umask {umask}; $STEPSCOPE report $SAMPLE --html link.html"));
        assert!(output.status.success() && link_path.is_symlink());
        assert_eq!(page_path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }
}

#[test]
fn html_to_stdout_is_written_in_order_with_the_other_output() {
    let directory = tempfile::tempdir().unwrap();
    let script = "(echo first; $STEPSCOPE report $SAMPLE --html /dev/stdout) > all.txt";
    assert!(run_script(&directory, script).status.success());
    let text = fs::read_to_string(directory.path().join("all.txt")).unwrap();
    let (page, report) = text.split_once("</html>").unwrap();
    assert!(page.starts_with("first\n<!doctype html>"));
    assert_eq!(report.trim(), Recorded::read(SAMPLE).unwrap().report.to_string().trim());
}
