//! The three calls that hooks wrap. Pass a tuple where a call takes several values.

/// A model or layer that has a forward pass.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not implement `hooks::Forward<{Input}>`, so this call would bypass its hook",
    note = "implement the trait, or make the call inside the wrapper's `forward_with` or `forward_with_mut`"
)]
pub trait Forward<Input> {
    /// What the pass returns.
    type Output;

    /// Runs the forward pass.
    fn forward(&mut self, input: Input) -> Self::Output;
}

/// A model or layer that has a backward pass.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not implement `hooks::Backward<{Input}>`, so this call would bypass its hook",
    note = "implement the trait, or make the call inside the wrapper's `backward_with` or `backward_with_mut`"
)]
pub trait Backward<Input> {
    /// What the pass returns.
    type Output;

    /// Runs the backward pass.
    fn backward(&mut self, input: Input) -> Self::Output;
}

/// An optimizer.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not implement `hooks::Update<{Input}>`, so this call would bypass its hook",
    note = "implement the trait, or make the call inside the wrapper's `update_with`"
)]
pub trait Update<Input> {
    /// What the update returns.
    type Output;

    /// Applies the gradients.
    fn update(&mut self, input: Input) -> Self::Output;
}

/// Implements each trait for `&mut T` and `Box<T>` by delegating to `T`.
macro_rules! impl_for_pointers {
    ($($name:ident::$method:ident),+) => {$(
        impl_for_pointers!($name::$method for &mut T);
        impl_for_pointers!($name::$method for Box<T>);
    )+};
    ($name:ident::$method:ident for $pointer:ty) => {
        impl<Input, T: $name<Input> + ?Sized> $name<Input> for $pointer {
            type Output = T::Output;

            fn $method(&mut self, input: Input) -> T::Output {
                T::$method(self, input)
            }
        }
    };
}

impl_for_pointers!(Forward::forward, Backward::backward, Update::update);
