//! The error type of the device traits.

/// Why a device operation failed.
pub type DeviceError = Box<dyn std::error::Error + Send + Sync>;
