//! The real cuDNN as a judge of our graphs. It plans for described cards, and runs nothing.

use std::collections::BTreeSet;
use std::env;

use plimsoll_cpu::{Attention, Causal, Conv, ConvPass, Epilogue, PaddingMode};
use plimsoll_cuda::{Card, Format, Gpu, Library, Products};

use crate::control::counts_during;
use crate::machine::{Machine, built, machine, on};

const EXAMPLES: [&str; 6] = [
    "cyclegan train --ngf 64 --ndf 64 --netG resnet_6blocks --load-size 256 --crop-size 256 --batch-size 1",
    "cyclegan train --model pix2pix --ngf 64 --ndf 64 --netG unet_256 --load-size 256 --crop-size 256 --batch-size 1",
    "hourglass train --out out --stacks 2 --channels 256 --input-size 256 --batch-size 16",
    "resnet --size 224 --batch-size 16",
    "digits",
    "unet3d --size 128",
];

/// Every pass that the examples ask for at their full sizes, one to a line, as the stand-in names them.
fn graphs_of_the_examples() -> String {
    let (roomy, mut graphs) = (
        machine().with("STAND_IN_MEMORY_MIB", 16 << 10),
        BTreeSet::new(),
    );
    for example in EXAMPLES {
        let ended = roomy
            .run(&format!("{example} --device cuda --dry-run"))
            .with_status(0);
        graphs.extend(
            ended
                .counters
                .keys()
                .filter_map(|name| Some(format!("{}\n", name.strip_prefix("graph ")?))),
        );
    }
    assert!(graphs.len() > 150, "{}", graphs.len());
    graphs.into_iter().collect()
}

fn pass_in(line: &str) -> (Conv, ConvPass, Epilogue<Format>) {
    let mut numbers = line
        .split(' ')
        .map(|number| number.parse::<usize>().unwrap());
    let mut next = || numbers.next().unwrap();
    let pass = [
        ConvPass::Forward,
        ConvPass::InputGradient,
        ConvPass::WeightGradient,
    ][next()];
    let conv = Conv {
        batch: next(),
        in_size: [next(), next()],
        in_channels: next(),
        out_channels: next(),
        kernel: [next(), next()],
        stride: [next(), next()],
        padding: [next(), next()],
        dilation: [next(), next()],
        groups: next(),
        padding_mode: PaddingMode::Zeros,
    };
    let (sums, relus) = (next(), next());
    let epilogue = Epilogue {
        bias: (sums > 0).then_some(Format::F32),
        addend: (sums > 1).then_some(Format::F32),
        slope: (relus > 0).then_some(0.0),
    };
    (conv, pass, epilogue)
}

/// For what `ask` has cuDNN do: its graphs, those with a plan, the plans that vary, and those on tensor cores.
fn planned_during(ask: impl FnOnce()) -> [usize; 4] {
    counts_during(
        [
            "graphs",
            "graphs with a plan",
            "varying plans",
            "plans on tensor cores",
        ],
        ask,
    )
}

/// Later cards get the same graphs as sm_86, whose kernels are compiled already.
fn described(arch: u32) -> Machine {
    machine()
        .with_real_cudnn(arch)
        .with("STAND_IN_ARCH", arch.min(86))
}

#[test]
fn it_has_a_deterministic_plan_for_every_convolution_of_the_examples_on_four_cards() {
    let machines = std::iter::once_with(graphs_of_the_examples)
        .flat_map(|graphs| [75, 86, 90, 120].map(|arch| described(arch).with("GRAPHS", &graphs)));
    on(machines, || {
        let (card, graphs) = (Card::numbered(0).unwrap(), env::var("GRAPHS").unwrap());
        let [bf16, f16] = [Format::Bf16, Format::F16].map(Products::LibrariesInHalf);
        // Turing has neither TF32 nor bf16, and so gets the graphs of `f32` for both.
        let later = [Products::LibrariesInTf32, bf16]
            .into_iter()
            .filter(|_| card.has_tf32());
        for products in [Products::Libraries, f16].into_iter().chain(later) {
            let gpu = Gpu::open(&card, products).unwrap();
            gpu.library(Library::Cudnn).unwrap();
            let (mut on_tensor_cores, mut fused) = (Vec::new(), Vec::new());
            for (conv, pass, epilogue) in graphs.lines().map(pass_in) {
                let plan = |epilogue| {
                    planned_during(|| {
                        gpu.conv_scratch(&conv, pass, [Format::F32; 3], epilogue, 1 << 28)
                            .unwrap();
                    })
                };
                let case = format!("{products:?}, {pass:?}, {conv:?}, {epilogue:?}");
                // Opening the card has already planned its own trial, and another line may have this graph.
                match plan(Epilogue::of_bias(None)) {
                    [0, ..] => {}
                    [1, 1, 0, rounding] => on_tensor_cores.push(rounding > 0),
                    counts => panic!("{case}: {counts:?}"),
                }
                // Without a ready-made engine for the epilogue, the plain graph's serves.
                if let [1, planned, varying, _] = plan(epilogue) {
                    assert_eq!(varying, 0, "{case}");
                    fused.push(planned > 0);
                }
            }
            let share =
                |all: &[bool]| all.iter().filter(|&&is| is).count() as f64 / all.len() as f64;
            println!(
                "{products:?}: {:.2} of {} on tensor cores, {:.2} of {} fused",
                share(&on_tensor_cores),
                on_tensor_cores.len(),
                share(&fused),
                fused.len()
            );
            assert!(on_tensor_cores.len() > 150);
            match products {
                Products::Libraries => assert_eq!(share(&on_tensor_cores), 0.0),
                Products::LibrariesInTf32 => {
                    assert!(share(&on_tensor_cores) > 0.5 && share(&fused) > 0.5)
                }
                _ => assert!(share(&on_tensor_cores) > 0.5),
            }
        }
    });
}

/// On sm_75, and in `f32`, cuDNN has no fused attention with a gradient, and our own kernel serves.
#[test]
fn it_has_fused_attention_and_a_deterministic_gradient_in_16_bits_from_sm_86() {
    // cuDNN compiles these kernels, with the NVRTC of its own CUDA.
    let compiling = |arch| described(arch).with("LD_LIBRARY_PATH", built("nvrtc13").display());
    on([75, 86, 90, 120].map(compiling), || {
        let card = Card::numbered(0).unwrap();
        // `gpt` as it starts and with distilgpt2, `llm` with SmolLM2 and with Llama 3, and a ViT.
        for (format, [batch, heads, group, len, width], is_causal) in [
            (Format::Bf16, [8, 4, 1, 128, 32], true),
            (Format::F16, [4, 12, 1, 128, 64], true),
            (Format::Bf16, [2, 9, 3, 255, 64], true),
            (Format::F16, [1, 32, 4, 2047, 128], true),
            (Format::Bf16, [16, 12, 1, 197, 64], false),
        ] {
            let gpu = Gpu::open(&card, Products::LibrariesInHalf(format)).unwrap();
            let attention = Attention {
                batch,
                heads,
                queries: len,
                keys: len,
                width,
                value_width: width,
                group,
                first_in_group: 0,
                causal: is_causal.then_some(Causal {
                    shift: 0,
                    window: usize::MAX,
                }),
                scale: 0.125,
                dropout: 0.0,
                draw: [0; 2],
            };
            for is_gradient in [false, true] {
                let counts = planned_during(|| {
                    gpu.attention_scratch(&attention, false, is_gradient, 1 << 28)
                        .unwrap();
                });
                let expected = if card.has_tf32() {
                    [1, 1, 0, 1]
                } else {
                    [0; 4]
                };
                assert_eq!(counts, expected, "{format:?}, {attention:?}, {is_gradient}");
            }
        }
    });
}
