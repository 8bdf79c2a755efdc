#include "channels.h"

#include "vector.h"

enum { OPAQUE = 255, UNAVAILABLE = -1, WEIGHT_BITS = 15 };

static uint8_t weigh(const int weights[3], const uint8_t *rgb) {
    return (weights[0] * rgb[0] + weights[1] * rgb[1] + weights[2] * rgb[2]) >> WEIGHT_BITS;
}

/* Which sample of a pixel a letter names. A weighed grey is made from the first three. */
static int sample_for(char letter, const Png *png) {
    bool colour = png->colour_type & HAS_COLOUR;
    switch (letter) {
    case 'R':
    case 'L':
        return 0;
    case 'G':
        return colour ? 1 : 0;
    case 'B':
        return colour ? 2 : 0;
    case 'X':
        return OPAQUE;
    case 'P':
        return png->samples == 1 && png->depth <= 8 ? 0 : UNAVAILABLE;
    case 'A':
        if (png->colour_type & HAS_ALPHA)
            return png->samples - 1;
        if (png->colour_type & HAS_PALETTE)
            return 3;
        return png->transparency.data ? UNAVAILABLE : OPAQUE;
    default:
        return UNAVAILABLE;
    }
}

static void fill_table(const Png *png, const char *letters, Conversion *conversion) {
    int levels = 1 << png->depth;
    bool indexed = png->colour_type & HAS_PALETTE;
    memset(conversion->table, 0, sizeof conversion->table);
    for (size_t value = 0; value < (indexed ? png->palette.size / 3 : (size_t)levels); value++) {
        uint8_t rgba[4] = {value * 255 / (levels - 1), 0, 0, 255};
        if (indexed)
            memcpy(rgba, png->palette.data + 3 * value, 3);
        if (indexed && value < png->transparency.size)
            rgba[3] = png->transparency.data[value];
        for (int channel = 0; channel < conversion->out_size; channel++) {
            int pick = conversion->picks[channel];
            uint8_t *out = &conversion->table[value][channel];
            if (letters[channel] == 'P')
                *out = value;
            else if (letters[channel] == 'L' && indexed)
                *out = weigh(conversion->weights, rgba);
            else
                *out = pick == OPAQUE ? 255 : rgba[pick];
        }
    }
}

static bool plan_weights(const Png *png, Channels channels, Conversion *conversion) {
    int red = channels.red_weight, green = channels.green_weight, all = 1 << WEIGHT_BITS;
    if (red <= 0 || green <= 0 || red > all || green > all - red || png->depth > 8 ||
        (strcmp(channels.letters, "L") && strcmp(channels.letters, "LA")))
        return false;
    memcpy(conversion->weights, (int[]){red, green, all - red - green}, sizeof conversion->weights);
    return true;
}

bool plan_conversion(const Png *png, Channels channels, Conversion *conversion) {
    size_t count = strlen(channels.letters);
    int in_item = png->depth == 16 ? 2 : 1, out_item = channels.item_size;
    if (count < 1 || count > 4 || out_item < 1 || out_item > in_item)
        return false;
    conversion->in_size = png->samples * in_item;
    conversion->out_size = count * out_item;
    bool same = conversion->in_size == conversion->out_size;
    for (int at = 0; at < conversion->out_size; at++) {
        int sample = sample_for(channels.letters[at / out_item], png);
        if (sample == UNAVAILABLE)
            return false;
        /* The file has the high byte first. */
        int byte = out_item == 2 && (at % 2 == 0) == (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
        conversion->picks[at] = sample == OPAQUE ? OPAQUE : sample * in_item + byte;
        same &= conversion->picks[at] == at;
    }
    bool weighs = png->colour_type & HAS_COLOUR && strchr(channels.letters, 'L');
    if (weighs && !plan_weights(png, channels, conversion))
        return false;
    if (strcmp(channels.letters, "P") == 0) {
        conversion->method = COPY;
    } else if (png->colour_type & HAS_PALETTE || png->depth < 8) {
        conversion->method = LOOK_UP;
        fill_table(png, channels.letters, conversion);
    } else {
        conversion->method = weighs ? WEIGH : same ? COPY : PICK;
    }
    if (conversion->method == PICK) {
        int in_size = conversion->in_size, out_size = conversion->out_size;
        conversion->per_vector = LANES / (in_size > out_size ? in_size : out_size);
        for (int at = out_size; at < LANES; at++) {
            int before = conversion->picks[at - out_size];
            bool used = at < conversion->per_vector * out_size && before != OPAQUE;
            conversion->picks[at] = used ? before + in_size : OPAQUE;
        }
    }
    return true;
}

/* Returns how many pixels it did: those whose vector ends inside the output. */
SHUFFLING static size_t pick_vectors(const Conversion *conversion, const uint8_t *in, size_t count,
                                     uint8_t *out) {
    size_t in_size = conversion->in_size, out_size = conversion->out_size, x = 0;
    size_t step = conversion->per_vector;
    Vector picks = load(conversion->picks), opaque = (Vector)(picks == OPAQUE);
    for (; x * out_size + LANES <= count * out_size; x += step)
        store(out + x * out_size, shuffle(load(in + x * in_size), picks) | opaque);
    return x;
}

static void pick(const Conversion *conversion, const uint8_t *in, size_t count, uint8_t *out) {
    size_t in_size = conversion->in_size, out_size = conversion->out_size;
    for (size_t x = can_shuffle() ? pick_vectors(conversion, in, count, out) : 0; x < count; x++)
        for (size_t at = 0; at < out_size; at++) {
            int from = conversion->picks[at];
            out[x * out_size + at] = from == OPAQUE ? 255 : in[x * in_size + from];
        }
}

static void look_up(const Conversion *conversion, const uint8_t *in, size_t count, uint8_t *out) {
    size_t size = conversion->out_size, x = 0;
    for (; x * size + 4 <= count * size; x++) /* the next pixel overwrites the surplus */
        memcpy(out + x * size, conversion->table[in[x]], 4);
    for (; x < count; x++)
        memcpy(out + x * size, conversion->table[in[x]], size);
}

static void weigh_row(const Conversion *conversion, const uint8_t *in, size_t count,
                      uint8_t *restrict out) {
    size_t in_size = conversion->in_size, out_size = conversion->out_size;
    for (size_t x = 0; x < count; x++, in += in_size, out += out_size) {
        out[0] = weigh(conversion->weights, in);
        if (out_size == 2)
            out[1] = conversion->picks[1] == OPAQUE ? 255 : in[3];
    }
}

void convert_row(const Conversion *conversion, const uint8_t *in, size_t count, uint8_t *out) {
    switch (conversion->method) {
    case COPY:
        memcpy(out, in, count * conversion->out_size);
        break;
    case PICK:
        pick(conversion, in, count, out);
        break;
    case LOOK_UP:
        look_up(conversion, in, count, out);
        break;
    case WEIGH:
        weigh_row(conversion, in, count, out);
        break;
    }
}

/* Each round halves the bits of a sample and doubles the vectors. */
void unpack_row(const uint8_t *in, int depth, size_t count, uint8_t *out) {
    for (size_t done = 0; done < count; in += LANES) {
        Vector parts[8] = {load(in)};
        int used = 1;
        for (int bits = 4; bits >= depth; bits /= 2, used *= 2)
            for (int part = used - 1; part >= 0; part--) {
                Vector high = parts[part] >> bits, low = parts[part] & (uint8_t)((1 << bits) - 1);
                parts[2 * part] = zip_low(high, low);
                parts[2 * part + 1] = zip_high(high, low);
            }
        for (int part = 0; part < used && done < count; part++, done += LANES)
            store(out + done, parts[part]);
    }
}
