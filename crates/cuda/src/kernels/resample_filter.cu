// Average pooling and bilinear interpolation, on the pixels of resample.cu. Each thread gathers one
// pack of channels, for the gradient too, so no two add to the same place.

// Keep in step with `axis` in filter.rs.
enum Filter : unsigned { WINDOW, WINDOW_WITH_PADDING, BINS, NEAREST, LINEAR, LINEAR_FROM_CORNERS };

// The input pixels of an output pixel along one axis, with the weight of the first and of the rest.
struct Footprint {
    int start, end;
    float first, rest;

    DEVICE float weight(int pixel) const { return pixel == start ? first : rest; }
};

struct FilterAxis {
    Filter filter;
    // The sides of the whole input and output, and the window.
    int from, to, kernel, stride, padding;
    // Where the tile starts in each, and its sides.
    int first_input, first_output, inputs, outputs;

    // In the tile's pixels. It may reach outside them only going backward. Neither end of it ever
    // moves back as `index` grows.
    DEVICE Footprint footprint(int index) const {
        Footprint whole = whole_footprint(first_output + index);
        return {whole.start - first_input, whole.end - first_input, whole.first, whole.rest};
    }

    DEVICE Footprint whole_footprint(int index) const {
        int start = index * stride - padding, end = start + kernel;
        if (filter >= LINEAR) {
            u64 distance = (u64)index * (from - 1), unit = to > 1 ? to - 1 : 1;
            if (filter == LINEAR) {
                distance = (2 * (u64)index + 1) * from, unit = 2 * to;
                distance = distance > (u64)to ? distance - to : 0;
            }
            start = distance / unit, end = start + 1 < from ? start + 2 : from;
            unsigned past = (end - start - 1) * (distance - start * unit);
            return {start, end, (float)(unit - past) / (float)unit, (float)past / (float)unit};
        }
        int padded = (end < from + padding ? end : from + padding) - start;
        if (filter == NEAREST) {
            start = (int)((float)index * ((float)from / (float)to));
            start = start < from ? start : from - 1, end = start + 1;
        }
        if (filter == BINS) start = (u64)index * from / to, end = ((u64)(index + 1) * from + to - 1) / to;
        start = start < 0 ? 0 : start, end = end < from ? end : from;
        float each = 1.0f / (float)(filter == WINDOW_WITH_PADDING ? padded : end - start);
        return {start, end, each, each};
    }

    // The source pixels of a target pixel. Going backward, only its ends have a meaning.
    DEVICE Footprint sources(bool backward, int at) const {
        if (!backward) return footprint(at);
        int start = 0, end = outputs;
        while (start < end) {
            int middle = (start + end) / 2;
            if (footprint(middle).end <= at) start = middle + 1;
            else end = middle;
        }
        while (end < outputs && footprint(end).start <= at) end++;
        return {start, end, 0.0f, 0.0f};
    }
};

struct Filtering {
    FilterAxis y, x;
    unsigned backward;
};

// A pack of one is the first element of a pack of four, so that all this is compiled once.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
filter_pixels(Pixels all, Filtering job, Floats source, Floats target) {
    if (thread_number() >= all.count) return;
    Pixel pixel(all, all.wide ? 4 : 1);
    bool backward = job.backward;
    int height = backward ? job.y.outputs : job.y.inputs, width = backward ? job.x.outputs : job.x.inputs;
    Footprint rows = job.y.sources(backward, pixel.row), columns = job.x.sources(backward, pixel.column);
    Pack<4> sum = {};
#pragma unroll 1
    for (int row = rows.start; row < rows.end; row++) {
        float down = backward ? job.y.footprint(row).weight(pixel.row) : rows.weight(row);
#pragma unroll 1
        for (int column = columns.start; column < columns.end; column++) {
            float across = backward ? job.x.footprint(column).weight(pixel.column) : columns.weight(column);
            u64 at = pixel.at(row, column, height, width);
            Pack<4> terms = all.wide ? source.read<4>(at) : Pack<4>{source[at]};
            sum = pack_of<4>([&](int i) { return fmaf(down * across, terms.at[i], sum.at[i]); });
        }
    }
    if (all.wide) target.write(thread_number() * 4, sum);
    else target.write(thread_number(), Pack<1>{sum.at[0]});
}
