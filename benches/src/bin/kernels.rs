//! Times the CPU kernels on CycleGAN's shapes, and the matrix product beside `matrixmultiply`.

use std::{hint::black_box, time::Instant};

use clap::Parser;
use ndarray::{Array2, ArrayView2, linalg::general_mat_mul};
use plimsoll_cpu::{
    AdamStep, Conv, ConvPass, Cpu, Descent, Direction, Distribution, Draw, Epilogue, Factors,
    Floats, FloatsMut, Function, Matmul, Matrices, Norm, NormInputs, Onto, PaddingMode, StartError,
    Strided,
};

/// Times the CPU kernels. PLIMSOLL_ISA forces an instruction set.
#[derive(Parser)]
struct Options {
    /// Threads; 0 is one for each core
    #[arg(long, default_value_t = 0)]
    threads: usize,
    /// The side of CycleGAN's images
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u16).range(32..=2048))]
    size: u16,
    /// Channels in the first layer of its networks
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=256))]
    width: u16,
    /// Time only these groups of kernels
    #[arg(value_enum)]
    groups: Vec<Group>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Group {
    Conv,
    Streaming,
    Matmul,
}

/// Random values that start on a cache line, as the allocator's blocks do.
struct Buffer {
    storage: Vec<f32>,
    len: usize,
}

impl Buffer {
    fn new(cpu: &Cpu, len: usize) -> Buffer {
        let mut storage = vec![0.0; len + 16];
        cpu.random(
            Distribution::Uniform {
                low: 0.1,
                high: 1.0,
            },
            Draw::starting_at(1, 0),
            &mut storage,
        );
        Buffer { storage, len }
    }

    fn get(&mut self) -> &mut [f32] {
        let start = self.storage.as_ptr().align_offset(64);
        &mut self.storage[start..][..self.len]
    }
}

/// The seconds of the fastest of at least five runs, since neighbours only ever slow a run down.
fn time(mut kernel: impl FnMut()) -> f64 {
    let (start, mut runs, mut best) = (Instant::now(), 0, f64::INFINITY);
    while runs < 5 || start.elapsed().as_millis() < 150 {
        let start = Instant::now();
        kernel();
        (runs, best) = (runs + 1, best.min(start.elapsed().as_secs_f64()));
    }
    best
}

/// Each convolution of CycleGAN, and how often one training step makes each of its three passes.
/// A transposed convolution makes the same passes as the strided one that it undoes.
fn layers(size: usize, width: usize) -> [(Conv, [u8; 3]); 10] {
    let conv = |size, [in_channels, out_channels]: [usize; 2], kernel: usize, stride| {
        let keeps_size = stride == 1 && kernel % 2 == 1;
        Conv {
            batch: 1,
            in_size: [size; 2],
            in_channels,
            out_channels,
            kernel: [kernel; 2],
            stride: [stride; 2],
            padding: [(kernel - 1) / 2; 2],
            dilation: [1; 2],
            groups: 1,
            padding_mode: if keeps_size {
                PaddingMode::Reflect
            } else {
                PaddingMode::Zeros
            },
        }
    };
    let (s, w) = (size, width);
    [
        (conv(s, [3, w], 7, 1), [6, 2, 6]),
        (conv(s, [w, 2 * w], 3, 2), [12; 3]),
        (conv(s / 2, [2 * w, 4 * w], 3, 2), [12; 3]),
        (conv(s / 4, [4 * w, 4 * w], 3, 1), [108; 3]),
        (conv(s, [w, 3], 7, 1), [6; 3]),
        (conv(s, [3, w], 4, 2), [6, 2, 4]),
        (conv(s / 2, [w, 2 * w], 4, 2), [6, 6, 4]),
        (conv(s / 4, [2 * w, 4 * w], 4, 2), [6, 6, 4]),
        (conv(s / 8, [4 * w, 8 * w], 4, 1), [6, 6, 4]),
        (conv(s / 8 - 1, [8 * w, 1], 4, 1), [6, 6, 4]),
    ]
}

fn convolutions(cpu: &Cpu, size: usize, width: usize) {
    println!("\nConvolution: milliseconds, and GFLOP/s counted as the direct method's");
    println!(
        "{:30}{:>17}{:>17}{:>17}",
        "", "forward", "input gradient", "weight gradient"
    );
    let mut step = 0.0;
    for (conv, counts) in layers(size, width) {
        let ([kernel, _], [stride, _], [size, _]) = (conv.kernel, conv.stride, conv.in_size);
        let (inputs, outputs) = (conv.in_channels, conv.out_channels);
        let (pixels, weights) = (
            conv.out_size()[0].pow(2),
            outputs * kernel * kernel * inputs,
        );
        print!(
            "{:30}",
            format!("{kernel}x{kernel}/{stride} {inputs} to {outputs} at {size}")
        );
        let passes = [
            ConvPass::Forward,
            ConvPass::InputGradient,
            ConvPass::WeightGradient,
        ];
        for (pass, count) in passes.into_iter().zip(counts) {
            let lens = [
                size * size * inputs,
                weights,
                pixels * outputs,
                cpu.conv_scratch(&conv.into(), pass),
            ];
            let mut buffers = lens.map(|len| Buffer::new(cpu, len));
            let [x, weight, y, scratch] = buffers.each_mut().map(Buffer::get);
            let seconds = time(|| match pass {
                ConvPass::Forward => cpu.conv_forward(
                    &conv.into(),
                    Floats::F32(x),
                    weight,
                    Epilogue::of_bias(None),
                    y.into(),
                    scratch,
                ),
                ConvPass::InputGradient => cpu.conv_input_gradient(
                    &conv.into(),
                    Floats::F32(y),
                    weight,
                    Epilogue::of_bias(None),
                    x.into(),
                    scratch,
                ),
                ConvPass::WeightGradient => cpu.conv_weight_gradient(
                    &conv.into(),
                    Floats::F32(x),
                    Floats::F32(y),
                    weight,
                    None,
                    scratch,
                ),
            });
            print!(
                "{:11.3}{:6.0}",
                seconds * 1e3,
                (2 * pixels * weights) as f64 / seconds / 1e9
            );
            step += seconds * f64::from(count);
        }
        println!();
    }
    println!("The convolutions of one step add up to {step:.3} s");
}

fn streaming(cpu: &Cpu, size: usize, width: usize) {
    let (pixels, channels) = ((size / 4).pow(2), 4 * width);
    println!("\nStreaming kernels on {pixels} pixels of {channels} channels: microseconds");
    let len = pixels * channels;
    let (shape, all) = (
        Matrices::new([1, pixels, channels]),
        Matrices::new([1, len, 1]),
    );
    let norm = Norm {
        shape,
        population: pixels,
        epsilon: 1e-5,
        slope: Some(0.0),
        ceiling: f32::INFINITY,
    };
    let blocks = shape.blocks() * channels;
    let mut buffers = [len, len, len, len, blocks, blocks].map(|len| Buffer::new(cpu, len));
    let [x, y, out, square, first, second] = buffers.each_mut().map(Buffer::get);
    let [a, b] = [&*x, &*y].map(|data| Strided {
        data: Floats::F32(data),
        strides: &[1],
    });
    let report =
        |name: &str, kernel: &mut dyn FnMut()| println!("{name:30}{:11.1}", time(kernel) * 1e6);
    report("add", &mut || {
        cpu.map(Function::add.into(), &[len], &[a, b], FloatsMut::F32(out))
    });
    report("tanh", &mut || {
        cpu.map(Function::tanh.into(), &[len], &[a], FloatsMut::F32(out))
    });
    report("sum of all", &mut || {
        cpu.sum(all, 1.0, a.data, &mut out[..all.blocks()])
    });
    report("sum of each channel", &mut || {
        cpu.sum(shape, 1.0, a.data, first)
    });
    report("moments", &mut || {
        cpu.moments(shape, a.data, [first, second])
    });
    let moments = [&first[..channels], &second[..channels]];
    let inputs = NormInputs {
        x: a.data,
        moments,
        affine: None,
        addend: None,
    };
    report("norm", &mut || cpu.norm(&norm, inputs, FloatsMut::F32(out)));
    report("its gradient's sums", &mut || {
        cpu.norm_sums(
            &norm,
            inputs,
            b.data,
            [&mut out[..blocks], &mut square[..blocks]],
        )
    });
    report("its gradient", &mut || {
        cpu.norm_gradient(&norm, inputs, b.data, Some(moments), FloatsMut::F32(out))
    });
    report("dropout", &mut || {
        cpu.dropout(0.5, Draw::starting_at(1, 0), a.data, FloatsMut::F32(out))
    });
    let adam = AdamStep {
        one_minus_beta1: 0.5,
        one_minus_beta2: 0.001,
        beta2: 0.999,
        correction2_sqrt: 1.0,
        epsilon: 1e-8,
    };
    let step = Descent::new(Direction::Adam(adam), 1e-3);
    report("Adam", &mut || cpu.descend(&step, x, &mut [out, y, square]));
}

fn products(cpu: &Cpu) -> Result<(), StartError> {
    println!("\nMatrix product: GFLOP/s, and our speed over matrixmultiply's, both on one thread");
    println!(
        "{:30}{:>12}{:>12}{:>16}{:>8}",
        "m x k x n", "all threads", "one thread", "matrixmultiply", "ratio"
    );
    let single = Cpu::with_isa(1, cpu.isa())?;
    for [m, k, n] in [
        [64; 3],
        [256; 3],
        [1024; 3],
        [4096, 576, 64],
        [8, 1024, 1024],
    ] {
        let mut operands = [m * k, k * n, m * n].map(|len| Buffer::new(cpu, len));
        let [a, b, out] = operands.each_mut().map(Buffer::get);
        let rate = |seconds: f64| (2 * m * k * n) as f64 / seconds / 1e9;
        let [all, one] = [cpu, &single].map(|cpu| {
            let (batch, extents) = ([1, 1], [m, k, n]);
            let (matmul, strides) = (Matmul { batch, extents }, [[0, 0, k, 1], [0, 0, n, 1]]);
            let mut scratch = Buffer::new(cpu, cpu.matmul_scratch(&matmul, [false; 3], false));
            let matrices =
                [(&*a, &strides[0]), (&*b, &strides[1])].map(|(data, strides)| Strided {
                    data: data.into(),
                    strides,
                });
            let factors = Factors {
                matrices,
                may_round: false,
            };
            rate(time(|| {
                cpu.matmul(
                    &matmul,
                    factors,
                    Onto::Bias(None),
                    (&mut *out).into(),
                    scratch.get(),
                )
            }))
        });
        let [a, b] = [((m, k), &*a), ((k, n), &*b)].map(|(shape, data)| {
            ArrayView2::from_shape(shape, data).expect("the buffer has this shape")
        });
        let mut out = Array2::zeros((m, n));
        let peer = rate(time(|| {
            general_mat_mul(1.0, &a, &b, 0.0, black_box(&mut out))
        }));
        println!(
            "{:30}{all:12.0}{one:12.0}{peer:16.0}{:8.2}",
            format!("{m} x {k} x {n}"),
            one / peer
        );
    }
    Ok(())
}

fn run(options: &Options) -> Result<(), StartError> {
    let cpu = Cpu::new(options.threads)?;
    println!("Instruction set {}, threads {}", cpu.isa(), cpu.threads());
    let wanted = |group| options.groups.is_empty() || options.groups.contains(&group);
    let (size, width) = (options.size.into(), options.width.into());
    if wanted(Group::Conv) {
        convolutions(&cpu, size, width);
    }
    if wanted(Group::Streaming) {
        streaming(&cpu, size, width);
    }
    if wanted(Group::Matmul) {
        products(&cpu)?;
    }
    Ok(())
}

fn main() -> Result<(), String> {
    run(&Options::parse()).map_err(|error| error.to_string())
}
