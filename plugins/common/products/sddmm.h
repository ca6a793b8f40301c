/* SDDMM is a product of two dense matrices, sampled at the entries of a pattern. For each entry p
 * it sets out[slot(p)] = by_row[row(p)] . by_column[column(p)], where both are rows of `width`
 * values. */
#pragma once

#include "sddmm_kernel.h"

/* As for spmm(), a caller may swap in other `indices` and `slots`. */
OpdockStatus sddmm(OpResource *res, const Pattern *pattern, const Sddmm *dot);
