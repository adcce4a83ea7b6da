//! A picture, its mask and its keypoints move alike.

use plimsoll::data::transforms::{ColourJitter, Crop, Warp, normalise};
use plimsoll::data::{Image, Mask, Random, Sample};
use plimsoll::{Device, Result};

const SPOT: [f32; 2] = [40.0, 22.0];
const PALETTE: [[u8; 3]; 3] = [[0; 3], [9; 3], [255; 3]];

/// A white square round `SPOT`, which is of class 2.
fn spotted() -> (Image, Mask) {
    let is_near = |at: usize| (at % 70).abs_diff(40) < 4 && (at / 70).abs_diff(22) < 4;
    let pixels = (0..70 * 50).flat_map(|at| [255 * u8::from(is_near(at)); 3]);
    let picture = Image::from_pixels(70, 50, 3, pixels.collect()).unwrap();
    let mask = Mask::from_picture(&picture, &PALETTE).unwrap();
    (picture, mask)
}

#[track_caller]
fn assert_agree(picture: &Image, mask: &Mask, point: [f32; 2]) {
    assert!(mask.classes().iter().all(|class| [0, 2].contains(class)));
    for (values, tolerance) in [(picture.to_grey().pixels(), 0.1), (mask.classes(), 0.55)] {
        let moment = |of: &dyn Fn(usize) -> usize| {
            (values.iter().enumerate())
                .map(|(at, &value)| f32::from(value) * of(at) as f32)
                .sum::<f32>()
        };
        let centre = [
            moment(&|at| at % mask.width()),
            moment(&|at| at / mask.width()),
        ]
        .map(|sum| sum / moment(&|_| 1));
        assert!(
            (0..2).all(|axis| (centre[axis] - point[axis]).abs() < tolerance),
            "{centre:?} for {point:?}"
        );
    }
}

#[test]
fn crops_and_warps_move_all_three_alike() -> Result<()> {
    let ((picture, mask), random) = (spotted(), &mut Random::new(0));
    for _ in 0..30 {
        let size = [40 + random.below(60), 40 + random.below(60)];
        let crop = Crop::random(&picture, size, 0.7..=1.0, 0.75..=1.33, random)
            .mirrored(random.chance(0.5));
        assert_agree(
            &crop.picture(&picture)?,
            &crop.mask(&mask)?,
            crop.point(SPOT),
        );
        let warp = Warp::around([38.0, 25.0], size)
            .rotated(random.between(-180.0, 180.0))
            .zoomed(random.between(0.6, 1.4));
        let warp = warp
            .sheared(random.between(-10.0, 10.0))
            .mirrored(random.chance(0.5))
            .shifted([2.0, -1.0]);
        assert_agree(
            &warp.picture(&picture)?,
            &warp.mask(&mask, 0)?,
            warp.point(SPOT),
        );
        assert!((warp.source(warp.point(SPOT))[0] - SPOT[0]).abs() < 1e-3);
    }
    Ok(())
}

#[test]
fn each_step_of_a_warp_goes_the_way_that_it_says() -> Result<()> {
    let (picture, mask) = spotted();
    assert_eq!(Warp::of(&picture).picture(&picture)?, picture);
    assert_eq!(
        Warp::of(&picture).mirrored(true).picture(&picture)?,
        picture.flip_horizontal()
    );
    assert_eq!(
        Warp::of(&picture)
            .shifted([1.0, 0.0])
            .mask(&mask, 255)?
            .classes()[..2],
        [255, 0]
    );
    let (plain, above) = (Warp::around([0.0; 2], [1, 1]), [0.0, -2.0]);
    let warps = [
        plain.rotated(90.0),
        plain.sheared(45.0),
        plain.shifted([1.0, 0.0]).zoomed(2.0),
        plain.zoomed(2.0).shifted([1.0, 0.0]),
    ];
    assert_eq!(
        warps.map(|warp| warp.point(above).map(f32::round)),
        [[-2.0, 0.0], [2.0, -2.0], [2.0, -4.0], [1.0, -4.0]]
    );
    Ok(())
}

#[test]
fn a_crop_takes_the_middle_and_only_its_own_picture() -> Result<()> {
    let (picture, _) = spotted();
    let crop = Crop::middle(&picture, [40, 40], 0.8);
    assert_eq!(crop.picture(&picture)?, picture.crop(15, 5, 40, 40)?);
    let other = Mask::from_classes(2, 1, vec![0, 1])?;
    assert!(
        crop.mask(&other)
            .unwrap_err()
            .to_string()
            .contains("70x50, not 2x1")
    );
    assert!(
        Mask::from_picture(&picture, &PALETTE[..2])
            .unwrap_err()
            .to_string()
            .contains("[255, 255, 255] at (37, 19)")
    );
    let stacked = Mask::stack(&[&other, &other], &Device::cpu()?)?;
    assert_eq!(
        (stacked.shape(), stacked.to_vec::<i64>()?),
        (&[2, 1, 2][..], vec![0, 1, 0, 1])
    );
    Ok(())
}

#[test]
fn colours_change_only_as_asked() -> Result<()> {
    let (picture, random) = (
        Image::from_pixels(2, 1, 3, vec![150, 90, 60, 80, 80, 80])?,
        &mut Random::new(1),
    );
    let none = ColourJitter::default();
    assert_eq!(none.apply(&picture, random)?, picture);
    let turned = ColourJitter { hue: 0.5, ..none }.apply(&picture, random)?;
    let total = turned.pixels()[..3]
        .iter()
        .map(|&value| u32::from(value))
        .sum::<u32>();
    assert!(turned != picture && turned.pixels()[3..] == [80; 3] && total.abs_diff(300) < 2);
    let lit = ColourJitter {
        brightness: 0.5,
        ..none
    }
    .apply(&picture, random)?;
    assert!(
        lit != picture
            && lit.pixels()[0].abs_diff((f32::from(lit.pixels()[3]) * 150.0 / 80.0) as u8) < 3
    );

    let pictures = Image::stack(
        &[&Image::from_pixels(1, 1, 3, vec![255, 0, 255])?],
        &Device::cpu()?,
    )?;
    assert_eq!(
        normalise(&pictures, &[0.5, 0.5, 0.0], &[0.5, 0.25, 2.0])?.to_vec::<f32>()?,
        [1.0, -2.0, 0.5]
    );
    assert!(normalise(&pictures, &[0.5], &[0.5]).is_err());
    Ok(())
}
