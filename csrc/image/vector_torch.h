/* The vector kernels that round as torchvision does on uint8 tensors. vector_kernels.h includes
 * this. scalar.c says more plainly what each computes. */

INLINE void bytes_to_floats(Floats out[4], Bytes bytes) {
    Ints ints[4];
    to_ints(ints, bytes);
    UNROLLED for (int part = 0; part < 4; part++) {
        out[part] = to_floats(ints[part]);
    }
}

INLINE Floats choose_floats(Ints mask, Floats yes, Floats no) {
    return (Floats)choose((Bytes)mask, (Bytes)yes, (Bytes)no);
}

KERNEL void torch_grey(uint8_t *out, uint8_t *const planes[3], size_t count) {
    for (size_t x = 0; x < count; x += VECTOR) {
        Floats red[4], green[4], blue[4];
        bytes_to_floats(red, load(planes[0] + x));
        bytes_to_floats(green, load(planes[1] + x));
        bytes_to_floats(blue, load(planes[2] + x));
        Ints luma[4];
        UNROLLED for (int part = 0; part < 4; part++) {
            luma[part] = truncated(TORCH_LUMA(fused, all, red[part], green[part], blue[part]));
        }
        store(out + x, narrow(luma));
    }
}

KERNEL void torch_mix(uint8_t *bytes, const uint8_t *base, size_t count, const Mix *shared) {
    const Mix mix = *shared;
    for (size_t x = 0; x < count; x += VECTOR) {
        Floats own[4], other[4];
        bytes_to_floats(own, load(bytes + x));
        bytes_to_floats(other, load(base + x));
        Ints mixed[4];
        UNROLLED for (int part = 0; part < 4; part++) {
            Floats rest = fused(own[part], all(-mix.subtracted), other[part]);
            mixed[part] = truncated(fused(rest, all(mix.base_weight), own[part] * mix.weight));
        }
        store(bytes + x, narrow(mixed));
    }
}

KERNEL void torch_hue(uint8_t *const planes[3], size_t count, float turn) {
    for (size_t x = 0; x < count; x += VECTOR) {
        Bytes red = load(planes[0] + x), green = load(planes[1] + x), blue = load(planes[2] + x);
        Bytes high = larger(larger(red, green), blue), low = smaller(smaller(red, green), blue);
        Bytes red_high = (Bytes)(red == high), green_high = (Bytes)(green == high);
        Floats highs[4], lows[4], before[4], after[4], starts[4];
        bytes_to_floats(highs, high);
        bytes_to_floats(lows, low);
        bytes_to_floats(before, choose(red_high, blue, choose(green_high, red, green)));
        bytes_to_floats(after, choose(red_high, green, choose(green_high, blue, red)));
        bytes_to_floats(starts, ~red_high & (4 - (green_high & 2)));
        Ints sectors[4], middle[4], lowest[4];
        UNROLLED for (int part = 0; part < 4; part++) {
            /* The tiny term is lost in any other number. For grey it makes 0 / 0 come out as 0. */
            Floats value = highs[part] * TO_UNIT, range = value - lows[part] * TO_UNIT;
            Floats saturation = range / (value + 1e-20f), divisor = range + 1e-20f;
            Floats sixths = (value - before[part] * TO_UNIT) / divisor + starts[part] -
                            (value - after[part] * TO_UNIT) / divisor;
            Floats hue = sixths * (float)(1.0 / 6) + 1;
            hue = hue - floors(hue) + turn;
            sixths = (hue - floors(hue)) * 6;
            sectors[part] = truncated(sixths);
            Floats past = saturation * (sixths - floors(sixths)), rest = 1 - saturation;
            Floats share = choose_floats(-(sectors[part] & 1), 1 - past, past + rest);
            middle[part] = truncated(share * value * FROM_UNIT);
            lowest[part] = truncated(rest * value * FROM_UNIT);
        }
        store_sectors(planes, x, narrow(sectors), high, narrow(middle), narrow(lowest));
    }
}

/* To the nearest whole number, or the even one of two. For magnitudes below 2^22. */
INLINE Floats rounded(Floats values) {
    return values + 0x1.8p23f - 0x1.8p23f;
}

/* Along one axis, the two source pixels that a lane lies between. */
typedef struct {
    Ints first, inside[2];
    Floats weights[2];
} Between;

INLINE Between between(const Sampling *sampling, const float *matrix, Floats x, float y, int length,
                       bool bilinear) {
    Floats sum = sampling->fused ? fused(all(y), all(matrix[1]), x * matrix[0])
                                 : y * matrix[1] + x * matrix[0];
    Floats at = fused(sum + matrix[2] + 1, all(length * 0.5f), all(-0.5f));
    at = choose_floats((at > (float)-WARP_MARGIN) & (at < (float)length), at, all(-WARP_MARGIN));
    Floats whole = bilinear ? floors(at) : rounded(at);
    Ints first = truncated(whole);
    return (Between){first,
                     {(first >= 0) & (first < length), (first >= -1) & (first < length - 1)},
                     {1 - (at - whole), at - whole}};
}

INLINE void sample_of(uint8_t *const out[3], int count, float y, const Sampling *shared,
                      bool bilinear) {
    const Sampling sampling = *shared;
    for (int x = 0; x < count; x += LANES) {
        Floats centred = to_floats(counting_from(x)) + (1 - count) * 0.5f;
        Between across = between(&sampling, sampling.matrix, centred, y, sampling.width, bilinear);
        Between down =
            between(&sampling, sampling.matrix + 3, centred, y, sampling.height, bilinear);
        int offsets[LANES];
        store(offsets, (Bytes)(down.first * sampling.stride + across.first));
        Floats weights[4], covered = {0};
        UNROLLED for (int corner = 0; corner <= 3 * bilinear; corner++) {
            weights[corner] =
                bilinear ? down.weights[corner / 2] * across.weights[corner % 2] : all(1);
            covered += (Floats)((Ints)weights[corner] & down.inside[corner / 2] &
                                across.inside[corner % 2]);
        }
        for (int channel = 0; channel < sampling.channels; channel++) {
            Floats value = {0};
            UNROLLED for (int row = 0; row <= bilinear; row++) {
                Ints pair = (Ints)gather(sampling.planes[channel] + row * sampling.stride, offsets);
                value = fused(to_floats(pair & 255), weights[2 * row], value);
                if (bilinear)
                    value = fused(to_floats(pair >> 8 & 255), weights[2 * row + 1], value);
            }
            if (sampling.filled)
                value = (value - sampling.fill[channel]) * covered + sampling.fill[channel];
            Ints results[4] = {truncated(rounded(value))};
            store_quarter(out[channel] + x, in_order(narrow(results)), 0);
        }
    }
}

KERNEL void torch_sample(uint8_t *const out[3], int count, float y, const Sampling *sampling) {
    if (sampling->bilinear)
        sample_of(out, count, y, sampling, true);
    else
        sample_of(out, count, y, sampling, false);
}
