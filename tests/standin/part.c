/* A part that cuBLAS or cuDNN opens by name: the wheel's own, or a toolkit's, which is of another release. */

const int standin_part_fits = FITS;
