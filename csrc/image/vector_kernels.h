/* The vector kernels, written once. Each instruction set's file includes this after its own
 * primitives. scalar.c says more plainly what each computes. */

INLINE Floats mul_add_floats(Floats a, Floats b, Floats c) {
    return PILLOW_FUSES ? fused(a, b, c) : a * b + c;
}

INLINE Doubles mul_add_doubles(Doubles a, Doubles b, Doubles c) {
    return PILLOW_FUSES ? fused_doubles(a, b, c) : a * b + c;
}

/* Widening may reorder the lanes; narrowing puts them back. */
INLINE ShortsPair to_shorts(Bytes bytes) {
    return zip_bytes(bytes, (Bytes){0});
}

INLINE void zip_all(Ints out[4], ShortsPair low, ShortsPair high) {
    zip_shorts(out, low.half[0], high.half[0]);
    zip_shorts(out + 2, low.half[1], high.half[1]);
}

INLINE void to_ints(Ints out[4], Bytes bytes) {
    zip_all(out, to_shorts(bytes), (ShortsPair){0});
}

INLINE Bytes narrow(const Ints ints[4]) {
    return narrow_shorts(narrow_ints(ints[0], ints[1]), narrow_ints(ints[2], ints[3]));
}

INLINE void add_bytes(ShortsPair *sum, const uint8_t *from) {
    ShortsPair more = to_shorts(load(from));
    sum->half[0] += more.half[0];
    sum->half[1] += more.half[1];
}

/* The exact kernels end on a block that overlaps the one before it. */
INLINE size_t block_at(size_t x, size_t count) {
    return x + VECTOR <= count ? x : count - VECTOR;
}

INLINE void split_blocks(uint8_t *const planes[3], const uint8_t *pixels, size_t count, int size) {
    uint8_t *red = planes[0], *green = planes[1], *blue = planes[2];
    for (size_t x = 0; x < count; x += VECTOR) {
        size_t at = block_at(x, count);
        Bytes channels[3];
        load_pixels(channels, pixels + at * size, size);
        store(red + at, channels[0]), store(green + at, channels[1]), store(blue + at, channels[2]);
    }
}

KERNEL void split(uint8_t *const planes[3], const uint8_t *pixels, size_t count, int size) {
    if (count < VECTOR + (size == 4u)) {
        NARROWER->split(planes, pixels, count, size);
    } else if (size == 3) {
        split_blocks(planes, pixels, count, 3);
    } else { /* the last pixel may lack its fourth byte */
        split_blocks(planes, pixels, --count, 4);
        for (int channel = 0; channel < 3; channel++)
            planes[channel][count] = pixels[4 * count + channel];
    }
}

KERNEL void merge(uint8_t *pixels, uint8_t *const planes[3], size_t count, int size) {
    if (count < VECTOR) {
        NARROWER->merge(pixels, planes, count, size);
        return;
    }
    for (size_t x = 0; x < count; x += VECTOR) {
        size_t at = block_at(x, count);
        Bytes channels[3] = {load(planes[0] + at), load(planes[1] + at), load(planes[2] + at)};
        store_pixels(pixels + at * size, channels, size);
    }
}

KERNEL void reverse(uint8_t *out, const uint8_t *bytes, size_t count) {
    if (count < VECTOR) {
        NARROWER->reverse(out, bytes, count);
        return;
    }
    for (size_t x = 0; x < count; x += VECTOR) {
        size_t at = block_at(x, count);
        store(out + at, reversed(load(bytes + count - VECTOR - at)));
    }
}

KERNEL void pack_weights(int32_t *values, size_t taps) {
    for (; taps; taps -= 2, values += 2 * OUTPUT_GROUP) {
        for (int lane = 0; lane < OUTPUT_GROUP; lane += LANES) {
            Words pair[2] = {(Words)load(values + lane), (Words)load(values + OUTPUT_GROUP + lane)};
            pack_pair(pair);
            store(values + lane, (Bytes)pair[0]);
            store(values + OUTPUT_GROUP + lane, (Bytes)pair[1]);
        }
    }
}

INLINE Ints scaled_down(Sums sums) {
    return (Ints)total(sums) >> WEIGHT_BITS;
}

INLINE void load_pair(Words pair[2], const int32_t *values, size_t tap) {
    pair[0] = (Words)load(values + tap * OUTPUT_GROUP);
    pair[1] = (Words)load(values + (tap + 1) * OUTPUT_GROUP);
}

/* Writes LANES outputs of each channel, from column `x` on. */
INLINE void store_sums(uint8_t *const out[3], size_t x, const Sums sums[3], int channels) {
    Ints results[4] = {scaled_down(sums[0]), scaled_down(sums[1]), scaled_down(sums[2])};
    results[3] = results[2];
    Bytes bytes = in_order(narrow(results));
    UNROLLED for (int channel = 0; channel < channels; channel++) {
        store_quarter(out[channel] + x, bytes, channel);
    }
}

/* The including file defines it, since it depends on how far the set's shuffles reach. */
KERNEL void horizontal(uint8_t *const out[3], uint8_t *const rows[3], int channels,
                       const Weights *weights);

INLINE void vertical_of(uint8_t *restrict out, size_t count, const uint8_t *const *rows,
                        size_t offset, const int32_t *weights, int taps) {
    for (size_t x = 0; x < count; x += VECTOR) {
        Sums start = sums_from(WEIGHT_HALF), sums[4] = {start, start, start, start};
        for (int tap = 0; tap < taps; tap += 2) {
            const int32_t *values = weights + (size_t)tap * OUTPUT_GROUP;
            Words pair[2] = {(Words){0} + (uint32_t)values[0],
                             (Words){0} + (uint32_t)values[OUTPUT_GROUP]};
            ShortsPair both =
                zip_bytes(load(rows[tap] + offset + x), load(rows[tap + 1] + offset + x));
            UNROLLED for (int half = 0; half < 2; half++) {
                ShortsPair pixels = to_shorts((Bytes)both.half[half]);
                accumulate(&sums[2 * half], (Ints)pixels.half[0], pair);
                accumulate(&sums[2 * half + 1], (Ints)pixels.half[1], pair);
            }
        }
        Ints results[4] = {scaled_down(sums[0]), scaled_down(sums[1]), scaled_down(sums[2]),
                           scaled_down(sums[3])};
        store(out + x, narrow(results));
    }
}

KERNEL void vertical(uint8_t *out, size_t count, const uint8_t *const *rows, size_t offset,
                     const int32_t *weights, int taps) {
    if (taps == 2)
        vertical_of(out, count, rows, offset, weights, 2);
    else if (taps == 4)
        vertical_of(out, count, rows, offset, weights, 4);
    else
        vertical_of(out, count, rows, offset, weights, taps);
}

KERNEL void grey(uint8_t *out, uint8_t *const planes[3], size_t count) {
    for (size_t x = 0; x < count; x += VECTOR) {
        Ints red[4], green[4], blue[4];
        to_ints(red, load(planes[0] + x));
        to_ints(green, load(planes[1] + x));
        to_ints(blue, load(planes[2] + x));
        UNROLLED for (int part = 0; part < 4; part++) {
            red[part] = LUMA(red[part], green[part], blue[part]);
        }
        store(out + x, narrow(red));
    }
}

KERNEL void blend(uint8_t *bytes, const uint8_t *base, size_t count, float factor) {
    for (size_t x = 0; x < count; x += VECTOR) {
        Ints from[4], to[4];
        to_ints(from, load(base + x));
        to_ints(to, load(bytes + x));
        UNROLLED for (int part = 0; part < 4; part++) {
            Floats difference = to_floats(to[part] - from[part]);
            to[part] = truncated(mul_add_floats(all(factor), difference, to_floats(from[part])));
        }
        store(bytes + x, narrow(to));
    }
}

/* `rising` is set where the sector is odd, and `corner` is the hue in sixths, plus one, that the
 * pixel would have with its middle channel at the top. */
INLINE Bytes hues_of(Bytes corner, Bytes rising, Bytes drop, const Ints range[4]) {
    Ints corners[4], drops[4], signs[4], hues[4];
    to_ints(corners, corner);
    to_ints(drops, drop);
    zip_all(signs, (ShortsPair){0}, zip_bytes((Bytes){0}, ~rising & 0x80));
    UNROLLED for (int part = 0; part < 4; part++) {
        Floats fall = to_floats(drops[part]) / to_floats(range[part]);
        Floats sixths = to_floats(corners[part] - 1) + (Floats)((Ints)fall | signs[part]);
        Floats wrap = (Floats)((sixths < 0) & (Ints)((Floats){0} + 1));
        hues[part] = truncated((sixths / 6 + wrap) * 255);
    }
    return narrow(hues);
}

/* `sector` is the sixth of the colour circle, where 6 is 0 again. */
INLINE void store_sectors(uint8_t *const planes[3], size_t x, Bytes sector, Bytes high,
                          Bytes middle, Bytes low) {
    sector &= (Bytes)(sector != 6);
    Bytes is[6];
    UNROLLED for (int index = 0; index < 6; index++) {
        is[index] = (Bytes)(sector == (uint8_t)index);
    }
    /* Channel by channel, the sectors in which it is the highest and the lowest. */
    store(planes[0] + x, choose(is[5] | is[0], high, choose(is[2] | is[3], low, middle)));
    store(planes[1] + x, choose(is[1] | is[2], high, choose(is[4] | is[5], low, middle)));
    store(planes[2] + x, choose(is[3] | is[4], high, choose(is[0] | is[1], low, middle)));
}

KERNEL void shift_hue(uint8_t *const planes[3], size_t count, int shift) {
    for (size_t x = 0; x < count; x += VECTOR) {
        Bytes red = load(planes[0] + x), green = load(planes[1] + x), blue = load(planes[2] + x);
        Bytes high = larger(larger(red, green), blue), low = smaller(smaller(red, green), blue);
        Bytes middle = red ^ green ^ blue ^ high ^ low, one = (Bytes){0} + 1;
        Bytes red_high = (Bytes)(red == high), green_high = (Bytes)(green == high);
        Bytes falling = (Bytes)(choose(red_high, blue, choose(green_high, red, green)) == low);
        Bytes corner = (~red_high & (4 - (green_high & 2))) + (falling & 2);

        Ints range[4], value[4], saturation[4];
        to_ints(range, larger(high - low, one));
        Bytes hue = hues_of(corner, ~falling, high - middle, range) + (uint8_t)shift;
        to_ints(value, larger(high, one));
        UNROLLED for (int part = 0; part < 4; part++) {
            saturation[part] = truncated(to_floats(range[part]) * 255 / to_floats(value[part]));
        }

        ShortsPair hues = to_shorts(hue), values = to_shorts(high), falls, depths;
        ShortsPair saturations = to_shorts(narrow(saturation) & (Bytes)(high != low));
        Shorts sectors[2], low_drops[2];
        UNROLLED for (int half = 0; half < 2; half++) {
            sectors[half] = hues.half[half] * 6 / 255;
            Shorts past = hues.half[half] * 6 - sectors[half] * 255;
            falls.half[half] = past ^ (((sectors[half] & 1) - 1) & 255);
            depths.half[half] = values.half[half] * saturations.half[half];
            low_drops[half] = (depths.half[half] + 127) / 255;
        }
        Ints fall[4], drop[4];
        zip_all(fall, falls, (ShortsPair){0});
        zip_all(drop, depths, (ShortsPair){0});
        UNROLLED for (int part = 0; part < 4; part++) {
            /* Below 2^24, where this product rounds as the quotient does. */
            drop[part] = truncated(to_floats(drop[part] * fall[part] + 32512) * (1.0f / 65025));
        }
        middle = high - narrow(drop);
        low = high - narrow_shorts(low_drops[0], low_drops[1]);

        store_sectors(planes, x, narrow_shorts(sectors[0], sectors[1]), high, middle, low);
    }
}

KERNEL void smooth(uint8_t *out, const uint8_t *centre, ptrdiff_t stride, size_t count) {
    for (size_t x = 0; x < count; x += VECTOR, centre += VECTOR) {
        ShortsPair sum = to_shorts(load(centre));
        sum = (ShortsPair){{4 * sum.half[0] + 6, 4 * sum.half[1] + 6}};
        UNROLLED for (int tap = 0; tap < 9; tap++) {
            add_bytes(&sum, centre + (tap / 3 - 1) * stride + (tap % 3 - 1));
        }
        store(out + x, narrow_shorts(sum.half[0] / 13, sum.half[1] / 13));
    }
}

INLINE void box_of(uint8_t *restrict out, size_t count, const uint8_t *const *rows, const Box *box,
                   int radius) {
    Words pair[2] = {(Words){0} + box->inner_weight, (Words){0} + box->outer_weight};
    pack_pair(pair);
    for (size_t x = 0; x < count; x += VECTOR) {
        ShortsPair outer = to_shorts(load(rows[0] + x)), inner = to_shorts(load(rows[1] + x));
        for (int tap = 2; tap < 2 * radius + 2; tap++)
            add_bytes(&inner, rows[tap] + x);
        add_bytes(&outer, rows[2 * radius + 2] + x);
        Ints results[4];
        zip_all(results, inner, outer);
        UNROLLED for (int part = 0; part < 4; part++) {
            Sums sums = sums_from(1 << (BOX_BITS - 1));
            accumulate(&sums, results[part], pair);
            results[part] = (Ints)(total(sums) >> BOX_BITS);
        }
        store(out + x, narrow(results));
    }
}

KERNEL void box(uint8_t *out, size_t count, const uint8_t *const *rows, const Box *box) {
    if (box->radius == 0)
        box_of(out, count, rows, box, 0);
    else if (box->radius == 1)
        box_of(out, count, rows, box, 1);
    else
        box_of(out, count, rows, box, box->radius);
}

/* The lanes of a vector of integers as two vectors of doubles. */
typedef struct {
    Doubles half[2];
} Reals;

INLINE Reals to_reals(Ints ints) {
    return (Reals){{to_doubles(ints, 0), to_doubles(ints, 1)}};
}

/* Shears and shifts along one axis land exactly on source rows or columns, which saves blending. */
typedef enum { BETWEEN_PIXELS, ON_ROW, ON_COLUMNS } Landing;

/* Interpolates along one source row. A lane's word holds its four pixels there. */
INLINE Reals along_row(const uint8_t *row, const int *offsets, Reals across, bool bicubic,
                       Landing landing) {
    Words words = gather(row - 1, offsets);
    Ints a = (Ints)(words & 255), b = (Ints)(words >> 8 & 255);
    Ints c = (Ints)(words >> 16 & 255), d = (Ints)(words >> 24);
    Reals result = to_reals(b);
    if (landing == ON_COLUMNS)
        return result;
    Reals first = to_reals(bicubic ? c - a : c - b);
    Reals second = to_reals(2 * (a - b) + c - d), third = to_reals(b - a - c + d);
    UNROLLED for (int half = 0; half < 2; half++) {
        Doubles t = across.half[half], slope = first.half[half];
        if (bicubic)
            slope =
                mul_add_doubles(mul_add_doubles(third.half[half], t, second.half[half]), t, slope);
        result.half[half] = mul_add_doubles(slope, t, result.half[half]);
    }
    return result;
}

INLINE Ints interpolate(const uint8_t *plane, ptrdiff_t stride, const int *offsets, Reals across,
                        Reals down, bool bicubic, Landing landing) {
    Reals b = along_row(plane, offsets, across, bicubic, landing);
    if (landing == ON_ROW)
        return from_doubles(b.half[0], b.half[1]);
    Reals c = along_row(plane + stride, offsets, across, bicubic, landing);
    if (!bicubic)
        return from_doubles(LINEAR(mul_add_doubles, b.half[0], c.half[0], down.half[0]),
                            LINEAR(mul_add_doubles, b.half[1], c.half[1], down.half[1]));
    Reals a = along_row(plane - stride, offsets, across, true, landing);
    Reals d = along_row(plane + 2 * stride, offsets, across, true, landing);
    return from_doubles(
        CUBIC(mul_add_doubles, a.half[0], b.half[0], c.half[0], d.half[0], down.half[0]),
        CUBIC(mul_add_doubles, a.half[1], b.half[1], c.half[1], d.half[1], down.half[1]));
}

/* Maps output columns to one source coordinate: its pixel, and the fraction beyond that.
 * Clears the lanes of `inside` that fall outside the source. */
INLINE Ints locate(Reals columns, const double *matrix, int y, int length, Reals *fraction,
                   Ints *inside) {
    Doubles floors[2], flags[2];
    UNROLLED for (int half = 0; half < 2; half++) {
        Doubles slope = matrix[0] - (Doubles){0}, start = matrix[1] * (y + 0.5) - (Doubles){0};
        Doubles at = mul_add_doubles(slope, columns.half[half] + 0.5, start) + matrix[2];
        Bytes within = (Bytes)(at >= 0) & (Bytes)(at < (double)length);
        at = (Doubles)((Bytes)(at - 0.5) & within);
        floors[half] = rounded_down(at);
        fraction->half[half] = at - floors[half];
        flags[half] = (Doubles)((Bytes)((Doubles){0} - 1) & within);
    }
    *inside &= from_doubles(flags[0], flags[1]);
    return from_doubles(floors[0], floors[1]);
}

INLINE Ints counting_from(int first) {
    static const int32_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (Ints)load(lanes) + first;
}

INLINE void warp_of(uint8_t *const out[3], int count, int y, const Warp *shared, bool bicubic,
                    Landing landing) {
    const Warp warp = *shared;
    for (int x = 0; x < count; x += LANES) {
        Reals columns = to_reals(counting_from(x)), across, down;
        Ints inside = ~(Ints){0};
        Ints left = locate(columns, warp.matrix, y, warp.width, &across, &inside);
        Ints top = locate(columns, warp.matrix + 3, y, warp.height, &down, &inside);
        int offsets[LANES];
        store(offsets, (Bytes)(top * warp.stride + left));
        Ints results[4] = {0};
        for (int channel = 0; channel < warp.channels; channel++) {
            Ints value = {0};
            if (any(inside))
                value = interpolate(warp.planes[channel], warp.stride, offsets, across, down,
                                    bicubic, landing);
            results[0] = (value & inside) | (warp.fill[channel] & ~inside);
            store_quarter(out[channel] + x, in_order(narrow(results)), 0);
        }
    }
}

KERNEL void warp(uint8_t *const out[3], int count, int y, const Warp *warp) {
    const double *matrix = warp->matrix;
    double v = matrix[4] * (y + 0.5) + matrix[5] - 0.5;
    if (matrix[3] == 0 && v == __builtin_floor(v))
        warp_of(out, count, y, warp, warp->bicubic, ON_ROW);
    else if (matrix[0] == 1 && matrix[1] == 0 && matrix[2] == __builtin_floor(matrix[2]))
        warp_of(out, count, y, warp, warp->bicubic, ON_COLUMNS);
    else if (warp->bicubic)
        warp_of(out, count, y, warp, true, BETWEEN_PIXELS);
    else
        warp_of(out, count, y, warp, false, BETWEEN_PIXELS);
}

KERNEL void standardize(float *out, const float *values, size_t count, const Formula *formula) {
    size_t x = 0;
    for (; x + FORMULA_PERIOD <= count; x += FORMULA_PERIOD) {
        UNROLLED for (int at = 0; at < FORMULA_PERIOD; at += LANES) {
            Floats centred = (Floats)load(values + x + at) - (Floats)load(formula->mean + at);
            store(out + x + at, (Bytes)(centred / (Floats)load(formula->std + at)));
        }
    }
    scalar_kernels.standardize(out + x, values + x, count - x, formula);
}

#include "vector_torch.h"

static const Kernels vector_kernels = {
    NAME,      split,       merge,      reverse,   pack_weights, horizontal,   vertical,
    look_up,   grey,        blend,      shift_hue, smooth,       box,          warp,
    normalize, standardize, torch_grey, torch_mix, torch_hue,    torch_sample,
};
