//! Names that are numerous, long, or contain special characters.

use doubles::Call;
use stepscope::{hooks, mark, range};
use stepscope_tests::{Child, allocated_bytes, under_tool};

#[test]
fn control_characters_are_escaped_and_long_names_are_truncated() {
    let long = "é".repeat(1 << 19);
    let cases = [
        ("nul\0here", "nul\\0here"),
        ("two\nlines\r", "two\\nlines\\r"),
        ("\x1b[31mred\u{9b}", "\\u{1b}[31mred\\u{9b}"),
        ("\"quoted\" 'and' %s", "\"quoted\" 'and' %s"),
        ("層 🔥", "層 🔥"),
        ("", ""),
        (&long, &long[..512]),
    ];
    let observed = under_tool(|| {
        for (name, _) in cases {
            range!(name, { mark!(name) });
            drop(stepscope::step_named(name));
            stepscope::name_thread(name);
            drop(hooks::layer(name, ()));
        }
        range!("static\0name", {});
    });
    for (_, expected) in cases {
        assert_eq!(observed.named(expected).len(), 2, "{expected}");
    }
    assert!(observed.marks().iter().map(|mark| &mark.name).eq(cases.iter().map(|(_, expected)| expected)));
    observed.only("static\\0name");
}

#[test]
fn a_name_is_registered_once() {
    let observed = under_tool(|| (0..6).for_each(|i| range!("fixed", { range!(format_args!("n{}", i % 2), {}) })));
    let registered = observed.lines.iter().filter_map(|line| match &line.call {
        Call::Register(name) => Some(name),
        _ => None,
    });
    assert_eq!(registered.collect::<Vec<_>>(), ["stepscope", "fixed", "n0", "n1"]);
}

#[test]
fn a_callsite_past_its_name_limit_merges_new_names_and_warns() {
    let observed = under_tool(|| {
        (0..5000).chain([7]).for_each(|i| range!(format_args!("sample {i}"), {}));
        range!(format_args!("another {}", "site"), {});
    });
    assert_eq!((observed.named("(other names)").len(), observed.named("sample 7").len()), (5000 - 4096, 2));
    observed.only("another site");
    observed.assert_one_notice("names.rs");
}

#[test]
fn millions_of_names_use_bounded_memory() {
    let observed = Child::with_tool().env(doubles::LOG, "").run(|| {
        let bytes = allocated_bytes(|| {
            for i in 0..400_000 {
                range!(i, {});
                range!(i, {});
                range!(i, {});
                range!(i, {});
                range!(i, {});
            }
        });
        assert!(bytes < 4 << 20, "{bytes} bytes");
    });
    assert_eq!(observed.notices().len(), 5, "{}", observed.stderr);
}
