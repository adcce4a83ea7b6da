// Grouped convolution without cuDNN. Narrow groups would leave a tile almost empty, so each thread
// sums one element of the result. Neighbouring threads take neighbouring channels of the images.

// Keep in step with `ConvPass`.
enum Pass : unsigned { FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT };

// The result is [parts, count], and a part sums `part_depth` of the terms. The bias may be null.
struct Grouped {
    Floats out;
    const float* bias;
    Pass pass;
    unsigned count, depth, part_depth, adds;
    // The input and the output channels of one group.
    Divisor inputs, outputs;
};

extern "C" __global__ void __launch_bounds__(THREADS)
conv_grouped(Grouped job, Conv conv, Floats x, Floats weight, Floats y) {
    if (thread_number() >= job.count) return;
    unsigned at = thread_number(), rest = at, taps = conv.y.kernel.size * conv.x.kernel.size;
    unsigned start = blockIdx.y * job.part_depth;
    unsigned end = job.depth - start < job.part_depth ? job.depth : start + job.part_depth;
    bool makes_input = job.pass == INPUT_GRADIENT;
    unsigned channel = (makes_input ? conv.in_channels : conv.out_channels).split(rest);
    unsigned group = channel, own = (makes_input ? job.inputs : job.outputs).split(group);
    unsigned first_input = group * job.inputs.size;
    float sum = job.bias ? job.bias[channel] : 0.0f;
    if (job.pass == FORWARD) {
        for (unsigned k = start; k < end; k++) {
            unsigned tap = k, input = first_input + job.inputs.split(tap);
            sum = fmaf(conv.under_tap(x, rest, tap, input), weight[channel * job.depth + k], sum);
        }
    } else if (makes_input) {
        for (unsigned k = start; k < end; k++) {
            unsigned tap = k, output = group * job.outputs.size + job.outputs.split(tap);
            float factor = weight[(output * taps + tap) * job.inputs.size + own];
            sum = fmaf(conv.through_tap(y, rest, tap, output), factor, sum);
        }
    } else {
        at = channel * taps * job.inputs.size + rest;
        unsigned tap = rest, input = first_input + job.inputs.split(tap);
        for (unsigned pixel = start; pixel < end; pixel++) {
            float gradient = y[pixel * conv.out_channels.size + channel];
            sum = fmaf(conv.under_tap(x, pixel, tap, input), gradient, sum);
        }
    }
    u64 place = (u64)blockIdx.y * job.count + at;
    job.out.write(place, Pack<1>{job.adds ? job.out[place] + sum : sum});
}
