/* Draws the patterns and values of a draft's inputs. */
#pragma once

#include "draft.h"

/* Floats are distinct and, unless the recipe asks for zeros, well away from 0: so a small nudge
 * crosses neither a tie nor the commonest kink. An input that is absent gives NULL. */
OpdockStatus draw_input(OpdockHost *host, const Draft *draft, uint32_t input, Random *random,
                        OpdockTensor **tensor, OpdockError *error);

/* Overwrites the values of a tensor that was drawn for this input. */
void draw_values(const Draft *draft, uint32_t input, const MXTensor *tensor, Random *random);

/* Makes a dense tensor of zeros with room for the values that the outline describes. */
OpdockStatus new_values(OpdockHost *host, const MXTensor *outline, OpdockTensor **values,
                        OpdockError *error);
