//! Tables of function pointers into a shared library that is loaded at run time.

/// Declares the struct `$table`, with one function pointer per listed function. `$missing` makes the error for a
/// function that the library lacks.
macro_rules! declare_function_table {
    ($table:ident, $missing:path; $($name:ident($($argument:ty),*);)+) => {
        /// Results are plain integers, because a newer library may return codes that a Rust enum would lack.
        #[expect(non_snake_case)]
        pub(crate) struct $table {
            $($name: unsafe extern "C" fn($($argument),*) -> u32,)+
            _library: Library,
        }

        impl $table {
            fn resolve_symbols(library: Library) -> Result<Self, Error> {
                Ok(Self {
                    // SAFETY: the signatures are those of the library's header, and it stays loaded with them.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(|_| $missing(stringify!($name)))?,)+
                    _library: library,
                })
            }
        }
    };
}

pub(crate) use declare_function_table;
