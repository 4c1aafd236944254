//! Demangling and shortening of kernel names.

/// Words in template arguments that do not distinguish one instantiation of a kernel from another.
#[rustfmt::skip]
const GENERIC_WORDS: [&str; 20] = [
    "bool", "char", "short", "int", "long", "signed", "unsigned", "float", "double", "void", "const", "true", "false",
    "lambda", "operator", "__half", "__nv_bfloat16", "Half", "BFloat16", "array",
];

/// The prefix of the matrix products that Tensile generates for ROCm.
const TENSILE_PREFIX: &str = "Cijk_";

/// Demangles a C++ symbol. Returns any other name unchanged.
pub(crate) fn demangle(name: &str) -> String {
    if name.starts_with("_Z")
        && let Ok(symbol) = cpp_demangle::Symbol::new(name)
        && let Ok(demangled) = symbol.demangle()
    {
        return demangled;
    }
    name.to_owned()
}

/// Returns a C++ function's name without its return type, namespaces and parameters. Of its template arguments it keeps
/// the first that is not a built-in type, which usually distinguishes one instantiation from another.
///
/// ```
/// let name = "void at::native::elementwise<4, at::native::FillFunctor<float>, std::array<char*, 1>>(int, float)";
/// assert_eq!(stepscope_profile::shorten_kernel_name(name), "elementwise<FillFunctor>");
/// let name = "Cijk_Alik_Bljk_BBS_BH_Bias_MT64x16x256_MI16x16x1_SN";
/// assert_eq!(stepscope_profile::shorten_kernel_name(name), "Cijk_Alik_Bljk_BBS_MT64x16x256");
/// ```
pub fn shorten_kernel_name(name: &str) -> String {
    if name.starts_with(TENSILE_PREFIX) {
        return shorten_tensile_name(name);
    }
    let name = name.replace("(anonymous namespace)::", "").replace("<unnamed>::", "");
    let (qualified_name, suffix) = name.split_at(name.find(['<', '(']).unwrap_or(name.len()));
    let base_name = qualified_name.rsplit([' ', ':']).next().unwrap_or_default();
    let is_cpp_signature = !suffix.is_empty() || qualified_name.contains("::");
    if base_name.is_empty() || !is_cpp_signature {
        return name;
    }
    match find_distinguishing_argument(suffix) {
        Some(argument) => format!("{base_name}<{argument}>"),
        None => base_name.to_owned(),
    }
}

/// Returns the layouts, data types and tile size from a Tensile kernel's name, which goes on to list every option.
fn shorten_tensile_name(name: &str) -> String {
    const LAYOUT_AND_TYPE_FIELD_COUNT: usize = 4;
    let mut fields = name.split('_');
    let mut kept_fields = Vec::from_iter(fields.by_ref().take(LAYOUT_AND_TYPE_FIELD_COUNT));
    kept_fields.extend(fields.find(|field| field.starts_with("MT")));
    kept_fields.join("_")
}

/// Returns the first unqualified identifier, other than the generic words, in the `<...>` that `suffix` starts with.
fn find_distinguishing_argument(suffix: &str) -> Option<&str> {
    let mut depth = 0;
    let arguments_end = suffix.find(|character| {
        depth += i64::from(character == '<') - i64::from(character == '>');
        depth == 0
    })?;
    let qualified_words = suffix[..arguments_end].split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':'));
    qualified_words
        .filter_map(|word| word.rsplit(':').next())
        .find(|word| word.starts_with(|c: char| c.is_alphabetic() || c == '_') && !GENERIC_WORDS.contains(word))
}
