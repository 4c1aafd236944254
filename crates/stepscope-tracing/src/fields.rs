//! The span and event fields that the layer reads.
//!
//! `color`, `color_id` and `payload` may be the application's own, meaning something else, so a value that is not
//! valid for them is silently ignored. An invalid `stepscope.` field gets a warning.

use std::fmt::{Debug, Display};

use stepscope_core::{Attributes, Color, Payload, warn_once};
use tracing_core::Metadata;
use tracing_core::field::{Field, Visit};

const COLOR: &str = "color";
const COLOR_ID: &str = "color_id";
const PAYLOAD: &str = "payload";
const LEVEL: &str = "stepscope.level";
const SYNC: &str = "stepscope.sync";

fn is_known_field(field: &Field) -> bool {
    matches!(field.name(), COLOR | COLOR_ID | PAYLOAD | LEVEL | SYNC)
}

/// Returns whether a callsite declares any field that the layer reads, and warns of misspelled or conflicting ones.
pub(crate) fn has_known_fields(metadata: &Metadata<'_>) -> bool {
    let declares = |name| metadata.fields().field(name).is_some();
    if declares(COLOR) && declares(COLOR_ID) {
        warn_once(format_args!("`{}` has both `color` and `color_id`; give only one", metadata.name()));
    }
    for field in
        metadata.fields().iter().filter(|field| field.name().starts_with("stepscope.") && !is_known_field(field))
    {
        warn_once(format_args!("the field `{field}` is ignored: expected `{LEVEL}` or `{SYNC}`"));
    }
    metadata.fields().iter().any(|field| is_known_field(&field))
}

/// Applies a span's or an event's fields to its attributes.
pub(crate) struct ApplyFields<'a>(pub(crate) &'a mut Attributes);

impl ApplyFields<'_> {
    fn apply_integer(
        &mut self,
        field: &Field,
        value: impl TryInto<u32> + TryInto<u64> + Into<Payload> + Display + Copy,
    ) {
        match field.name() {
            COLOR => self.0.color = value.try_into().map_or(self.0.color, Color::Argb),
            COLOR_ID => self.0.color = Color::from_id(value),
            PAYLOAD => self.0.payload = Some(value.into()),
            LEVEL | SYNC => self.record_str(field, &value.to_string()),
            _ => {}
        }
    }
}

impl Visit for ApplyFields<'_> {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.apply_integer(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        match i32::try_from(value) {
            // An opaque ARGB value is negative as an `i32`, which is the type that `tracing` gives a bare literal.
            Ok(argb) if field.name() == COLOR => self.0.color = Color::Argb(argb.cast_unsigned()),
            _ => self.apply_integer(field, value),
        }
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        match field.name() {
            PAYLOAD => self.0.payload = Some(value.into()),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        match field.name() {
            SYNC => self.0.sync = value,
            _ => self.record_debug(field, &value),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            COLOR => {
                if let Ok(color) = color::parse_color(value) {
                    self.0.color = Color::Argb(
                        u32::from_be_bytes(color.to_alpha_color::<color::Srgb>().to_rgba8().to_u8_array())
                            .rotate_right(8),
                    );
                }
            }
            PAYLOAD => self.0.payload = value.parse().map(Payload::Float).ok().or(self.0.payload),
            LEVEL => match value.parse() {
                Ok(level) => self.0.level = level,
                // Warnings are recorded, so they omit the value.
                Err(error) => warn_once(format_args!("a value of `{LEVEL}` is ignored: {error}")),
            },
            SYNC => match value.parse() {
                Ok(sync) => self.0.sync = sync,
                Err(_) => warn_once(format_args!("a value of `{SYNC}` is ignored: expected true or false")),
            },
            _ => {}
        }
    }

    /// Values given with `%` or `?` arrive here.
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if matches!(field.name(), COLOR | PAYLOAD | LEVEL | SYNC) {
            self.record_str(field, format!("{value:?}").trim_matches('"'));
        }
    }
}

/// An event's message, formatted only when it is displayed.
pub(crate) struct Message<'a>(pub(crate) &'a tracing_core::Event<'a>);

impl<'a> Message<'a> {
    const FIELD: &'static str = "message";

    pub(crate) fn from_event(event: &'a tracing_core::Event<'a>) -> Option<Self> {
        event.metadata().fields().field(Self::FIELD).map(|_| Self(event))
    }
}

impl Display for Message<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        struct MessageWriter<'a, 'f> {
            formatter: &'a mut std::fmt::Formatter<'f>,
            result: std::fmt::Result,
        }

        impl Visit for MessageWriter<'_, '_> {
            fn record_str(&mut self, field: &Field, value: &str) {
                self.record_debug(field, &format_args!("{value}"));
            }

            fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
                if field.name() == Message::FIELD {
                    self.result = value.fmt(self.formatter);
                }
            }
        }

        let mut writer = MessageWriter { formatter: f, result: Ok(()) };
        self.0.record(&mut writer);
        writer.result
    }
}
