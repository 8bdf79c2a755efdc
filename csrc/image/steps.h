/* What can be done to a canvas. Each step gives Pillow's bytes, unless it says otherwise.
 * shmloader/_image/_native.pyi names the Pillow call that each stands for. */
#ifndef SHMLOADER_STEPS_H
#define SHMLOADER_STEPS_H

#include "canvas.h"

typedef enum { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC, PAD_MODES } PadMode;
/* Pillow's numbers for them. */
typedef enum { RESAMPLE_NEAREST = 0, RESAMPLE_BILINEAR = 2, RESAMPLE_BICUBIC = 3 } Resample;

typedef struct {
    int top, left, height, width;
} Rectangle;

typedef struct {
    int mode; /* a PadMode */
    uint8_t fill[3];
} Padding;

/* The arguments of a step. Each reads only the member that is named for it. */
typedef union {
    struct {
        Axis rows, columns;
        int filter; /* a Filter */
        int like_torch;
        int vertical_first; /* each direction rounds to bytes, so their order shows */
    } resize;
    struct {
        int height, width;
    } nearest;
    struct {
        Rectangle area;
        Padding padding;
    } window;
    int horizontal; /* flip */
    struct {
        int height, width;
        double matrix[6];
        int resample;
        uint8_t fill[3];
    } affine;
    struct {
        int height, width;
        float matrix[6];
        int fused, bilinear, filled;
        uint8_t fill[3];
    } sampling;
    struct {
        double factor;
        float mean; /* only for contrast; if negative, the step finds it */
    } mix;          /* torch's contrast, saturation and sharpness */
    float factor;   /* brightness, contrast, saturation and sharpness; torch's hue */
    uint8_t shift;  /* hue */
    int order[3];   /* permute */
    struct {
        uint8_t entries[3][256];
        int channels;
    } table;
    float radius[2]; /* blur; x, then y */
    struct {
        int size[2];
        double sigma[2];
    } gaussian;
} Arguments;

typedef Fault Step(Canvas *canvas, const Arguments *arguments);

/* resize.c, window.c, affine.c */
Step step_resize, step_window, step_flip, step_nearest, step_affine;
/* colour.c */
Step step_grey, step_rgb, step_brightness, step_contrast, step_saturation, step_hue, step_table,
    step_permute, step_autocontrast, step_equalize;
/* filters.c. The last is within one level of torchvision's. */
Step step_sharpness, step_blur, step_gaussian;

/* In the same files, with the bytes of torchvision's v2 on a uint8 tensor. */
Step step_torch_affine, step_torch_grey, step_torch_contrast, step_torch_saturation, step_torch_hue,
    step_torch_autocontrast, step_torch_sharpness;

/* Refuses a factor outside [0, 1024]. */
Fault make_mix(const Arguments *arguments, Mix *mix);
/* Fills as many rows as the canvas has channels. */
Fault count_levels(Canvas *canvas, uint32_t counts[3][256]);
/* Refuses a factor that is not finite. Bounds a huge one, which changes no result. */
Fault blend_factor(const Arguments *arguments, float *factor);

#endif
