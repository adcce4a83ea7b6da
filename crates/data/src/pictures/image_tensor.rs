//! Pictures as tensors `[samples, channels, height, width]` of values from 0 to 1, and back.

use plimsoll_alloc::OutOfMemory;
use plimsoll_tensor::follow::{Contents, read, stacked};
use plimsoll_tensor::{Device, Error, Order, RawTensor, Result, Tensor};

use crate::{Image, Sample};

/// Pictures of one size stack into `[samples, channels, height, width]`, with values from 0 to 1.
impl Sample for Image {
    type Stacked = Tensor;

    fn stack(images: &[&Self], device: &Device) -> Result<Tensor> {
        let dims = |image: &Self| [image.channels(), image.height(), image.width()];
        let [channels, height, width] = images.first().map_or([0; 3], |first| dims(first));
        if let Some(other) = images
            .iter()
            .find(|image| dims(image) != [channels, height, width])
        {
            return Err(Error::Shape(format!(
                "the pictures of a batch must be alike, but one is {width}×{height}×{channels} and another {}×{}×{}; \
                 crop them, or use a batch of 1",
                other.width(),
                other.height(),
                other.channels()
            )));
        }
        let shape = [images.len(), channels, height, width];
        let rows = Vec::from_iter(images.iter().map(|image| image.pixels()));
        stacked(
            &shape,
            Contents::Rows(&|place| images[place].pixels()),
            || {
                RawTensor::from_rows(device, &shape, &Order::standard(4), &rows, |&byte| {
                    f32::from(byte) / 255.0
                })
                .map(Tensor::from_raw)
            },
        )
    }
}

impl Image {
    /// The pictures in a tensor `[samples, 1 or 3, height, width]`. Values are clamped to 0 to 1,
    /// and NaN is an error.
    pub fn unstack(images: &Tensor) -> Result<Vec<Self>> {
        let [samples, channels, height, width] = images.dims()?;
        let interleaved = read("unstack", images)?.permute(&[0, 2, 3, 1])?;
        let pictures = (0..samples).map(|sample| {
            let mut pixels = Vec::new();
            (pixels.try_reserve_exact(channels * height * width))
                .map_err(|_| OutOfMemory::system("the host has no room for the picture"))?;
            interleaved
                .narrow(0, sample, 1)?
                .in_pieces(&mut |values: &[f32]| {
                    if values.iter().any(|value| value.is_nan()) {
                        return Err(Error::NonFinite("a picture has values that are NaN".into()));
                    }
                    pixels.extend(values.iter().map(|value| (value * 255.0).round() as u8));
                    Ok(())
                })?;
            Self::from_pixels(width, height, channels, pixels)
        });
        pictures.collect()
    }
}
