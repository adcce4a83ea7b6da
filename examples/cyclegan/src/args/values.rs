//! The values that flags take.

use std::ops::RangeInclusive;

use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use serde::{Serialize, Serializer};

/// Declares the values of a flag, spelt as the reference spells them.
macro_rules! choices {
    ($($name:ident { $($variant:ident = $spelling:literal),+ })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
        pub enum $name {
            $(#[value(name = $spelling)] #[serde(rename = $spelling)] $variant),+
        }
    )*};
}

choices! {
    ModelKind { CycleGan = "cycle_gan", Pix2Pix = "pix2pix", OneGenerator = "test" }
    DatasetMode { Unaligned = "unaligned", Aligned = "aligned", Single = "single" }
    Direction { AtoB = "AtoB", BtoA = "BtoA" }
    Resizing {
        ResizeAndCrop = "resize_and_crop", Crop = "crop", ScaleWidth = "scale_width",
        ScaleWidthAndCrop = "scale_width_and_crop", None = "none"
    }
    CriticKind { Basic = "basic", Layers = "n_layers", Pixel = "pixel" }
    Norm { Instance = "instance", Batch = "batch", None = "none" }
    Init { Normal = "normal", Xavier = "xavier", Kaiming = "kaiming", Orthogonal = "orthogonal" }
    RatePolicy { Linear = "linear", Step = "step", Plateau = "plateau", Cosine = "cosine" }
    GanMode { LeastSquares = "lsgan", Vanilla = "vanilla", Wasserstein = "wgangp" }
}

pub(super) fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

pub(super) fn non_negative(text: &str) -> Result<f64, &'static str> {
    let number = text
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("expected a number of 0 or more")
}

pub(super) fn channels(text: &str) -> Result<usize, &'static str> {
    text.parse()
        .ok()
        .filter(|count| matches!(count, 1 | 3))
        .ok_or("expected 3 for colour or 1 for grey")
}

pub(super) fn aspect_ratio(text: &str) -> Result<f64, &'static str> {
    let ratio = text.parse().ok();
    (ratio.filter(|ratio| (0.01..=100.0).contains(ratio)))
        .ok_or("expected a number from 0.01 to 100")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GeneratorKind {
    Resnet { blocks: usize },
    Unet { halvings: usize },
}

impl GeneratorKind {
    pub const UNET_HALVINGS: RangeInclusive<usize> = 5..=12;

    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let resnet = || {
            let blocks = text
                .strip_prefix("resnet_")?
                .strip_suffix("blocks")?
                .parse()
                .ok()?;
            (blocks <= 100).then_some(Self::Resnet { blocks })
        };
        let unet = || {
            let side: usize = text.strip_prefix("unet_")?.parse().ok()?;
            let halvings = Self::UNET_HALVINGS
                .into_iter()
                .find(|halvings| 1 << halvings == side)?;
            Some(Self::Unet { halvings })
        };
        resnet().or_else(unet).ok_or(
            "expected resnet_9blocks or another number of blocks up to 100, or unet_256 or another power of two from 32 to 4096",
        )
    }
}

/// Checkpoints record a ResNet as its number of blocks.
impl Serialize for GeneratorKind {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Resnet { blocks } => blocks.serialize(out),
            Self::Unet { halvings } => format!("unet_{}", 1 << halvings).serialize(out),
        }
    }
}
