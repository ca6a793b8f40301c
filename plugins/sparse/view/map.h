/* A map says, for each row or column k of a "part", which row or column of a "whole" it is.
 *
 * As a matrix S, with a one at each (k, source of k), it gathers rows by S x and scatters them by
 * S' x. The two are each other's gradient. */
#pragma once

#include "lines.h"

typedef struct Map {
    int dim;
    int64_t size;          /* of the whole, along `dim` */
    const MXTensor *index; /* the source of k is index[k], */
    const bool *keep;      /* or else k itself if keep[k / group], */
    int64_t group;
    int64_t offset; /* or else k + offset, if the whole has that */
} Map;

/* Returns the source of k, which is negative if k has none. */
SPECIALISED int64_t map_source(const Map *map, int64_t k) {
    if (map->index) {
        return opdock_index(map->index->data, map->index->dtype, k);
    }
    if (map->keep) {
        return map->keep[k / map->group] ? k : -1;
    }
    return k < map->size - map->offset ? k + map->offset : -1;
}

/* Returns the map from the whole to `part`, for a map without an index. */
static inline Map map_reversed(Map map, const MXTensor *part) {
    map.size = part->shape[map.dim];
    map.offset = -map.offset;
    return map;
}

/* Writes S for a vector of ids, of which those outside [0, size) give empty rows. The pattern has
 * room for an entry for each id. Returns the number of entries. */
int64_t list_ones(const MXTensor *index, int64_t size, const MXSparse *pattern);

/* Makes S, for a map with an index. */
OpdockStatus map_pattern(OpResource *res, const Map *map, OpdockDType index_dtype,
                         Pattern *pattern);

/* Writes each value that `part` stores from its source in `whole`, or zero if there is none. With
 * no map, the two have one shape. Any dtype will do. */
OpdockStatus gather_values(OpResource *res, const Map *map, const MXTensor *whole,
                           const MXTensor *part);
