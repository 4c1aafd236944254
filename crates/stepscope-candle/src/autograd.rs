//! A range around one layer's part of `Tensor::backward`.
//!
//! candle has no gradient hooks, but it calls a custom operation's `bwd`. So the layer's output goes through an
//! identity whose `bwd` opens the range, and its input through one whose `bwd` closes it. A custom operation owns its
//! result, so each identity copies its tensor.
//!
//! Often no gradient reaches the input, as in a first layer. For that case the opening identity takes a dummy tensor as
//! its first argument, whose `bwd` also closes the range: candle visits it right after all ancestors of the second.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CudaStorage, CustomOp1, CustomOp2, Layout, MetalStorage, Result, Shape, Tensor, Var};
use stepscope::Range;

type RangeOpener = Box<dyn Fn() -> Range + Send + Sync>;

/// Identifies one forward pass through one layer.
#[derive(Clone, Copy, PartialEq, Eq)]
struct CallId(u64);

struct OpenRange {
    call_id: CallId,
    _range: Range,
}

// Operations must be `Send` and a range is not, so the ranges are stored here.
thread_local!(static OPEN_RANGES: RefCell<Vec<OpenRange>> = const { RefCell::new(Vec::new()) });

impl CallId {
    fn allocate() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(NEXT_ID.fetch_add(1, Ordering::Relaxed))
    }

    /// Closes this call's backward range, if it is open on this thread.
    fn close_range(self) {
        let _ = OPEN_RANGES.try_with(|ranges| ranges.borrow_mut().retain(|range| range.call_id != self));
    }
}

/// Runs `forward`, and inserts the operations that put its backward pass inside a range from `opener`.
pub(crate) fn forward_with_backward_range(
    opener: RangeOpener,
    input: &Tensor,
    forward: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let call_id = CallId::allocate();
    let output = if has_gradient(input) {
        forward(&to_contiguous_at_zero_offset(input)?.apply_op1(CloseRangeOp(call_id))?)?
    } else {
        forward(input)?
    };
    if !has_gradient(&output) {
        return Ok(output);
    }
    let dummy = Var::zeros((), output.dtype(), output.device())?.apply_op1(FallbackCloseRangeOp(call_id))?;
    dummy.apply_op2(&to_contiguous_at_zero_offset(&output)?, OpenRangeOp { call_id, opener })
}

fn has_gradient(tensor: &Tensor) -> bool {
    tensor.track_op() && tensor.dtype().is_float()
}

/// Returns `tensor`, copied unless it is contiguous from the start of its storage. candle assumes that layout for a
/// custom operation's result, and an identity preserves its argument's layout.
fn to_contiguous_at_zero_offset(tensor: &Tensor) -> Result<Tensor> {
    match tensor.layout().contiguous_offsets() {
        Some((0, _)) => Ok(tensor.clone()),
        _ => tensor.force_contiguous(),
    }
}

/// Implements the forward methods of a custom operation that copies its last argument.
macro_rules! impl_identity_forward {
    ($($ignored:tt)?) => {
        fn name(&self) -> &'static str {
            "stepscope"
        }

        impl_identity_forward!(cpu_fwd CpuStorage $($ignored)?);
        impl_identity_forward!(cuda_fwd CudaStorage $($ignored)?);
        impl_identity_forward!(metal_fwd MetalStorage $($ignored)?);
    };
    ($method:ident $storage:ident $($ignored:tt)?) => {
        fn $method(
            &self,
            $($ignored: &$storage, _: &Layout,)?
            storage: &$storage,
            layout: &Layout,
        ) -> Result<($storage, Shape)> {
            Ok((storage.try_clone(layout)?, layout.shape().clone()))
        }
    };
}

/// The identity on a layer's output, whose `bwd` opens the range.
struct OpenRangeOp {
    call_id: CallId,
    opener: RangeOpener,
}

impl CustomOp2 for OpenRangeOp {
    impl_identity_forward!(_dummy);

    fn bwd(
        &self,
        dummy: &Tensor,
        _: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let range = (self.opener)();
        let _ =
            OPEN_RANGES.try_with(|ranges| ranges.borrow_mut().push(OpenRange { call_id: self.call_id, _range: range }));
        // candle panics at a node that has no gradient.
        Ok((Some(dummy.detach()), Some(gradient.clone())))
    }
}

impl Drop for OpenRangeOp {
    /// Closes the range if the backward pass failed inside the layer and left it open.
    fn drop(&mut self) {
        self.call_id.close_range();
    }
}

/// The identity on a layer's input, whose `bwd` closes the range.
struct CloseRangeOp(CallId);

impl CustomOp1 for CloseRangeOp {
    impl_identity_forward!();

    fn bwd(&self, _: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        self.0.close_range();
        Ok(Some(gradient.clone()))
    }
}

/// [`CloseRangeOp`] for the dummy tensor, whose variable must not appear among the program's gradients.
struct FallbackCloseRangeOp(CallId);

impl CustomOp1 for FallbackCloseRangeOp {
    impl_identity_forward!();

    fn bwd(&self, _: &Tensor, _: &Tensor, _: &Tensor) -> Result<Option<Tensor>> {
        self.0.close_range();
        Ok(None)
    }
}
