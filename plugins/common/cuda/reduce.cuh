/* Reductions whose order depends only on sizes and the pattern, so that results repeat bit for bit
 * without atomics.
 *
 * reduce_rows() folds each row of a pattern, for each of `width` columns. A team of neighbouring
 * lanes takes a task of the pattern's schedule: some side by side across the columns, so that loads
 * coalesce, and some taking turns along the entries. The team reads its entries once, and shares
 * them as notes in shared memory. If there are long rows, a second launch joins their pieces. A
 * reducer is a struct of device pointers and numbers with:
 *
 *   using State = ...;                                           plain data, in 4-byte words
 *   __device__ State start() const;                              the result of an empty row
 *   __device__ State term(const Entry &, int64_t column) const;  what one entry contributes
 *   __device__ void merge(State &into, const State &) const;     in any order, start() included
 *   __device__ void finish(int64_t row, int64_t column, const State &) const;
 *
 * For vector loads, let a column be a Pack. Each reducer type is one more kernel to compile, so
 * make choices (a sum or a maximum, say) fields rather than template parameters. */
#ifndef OPDOCK_COMMON_CUDA_REDUCE_CUH
#define OPDOCK_COMMON_CUDA_REDUCE_CUH

#include <string.h>

#include "schedule.cuh"

namespace gpu {

struct Entry {
    int64_t row;
    int64_t index; /* from Pattern.indices */
    int64_t slot;  /* from Pattern.slots */
};

/* The logarithm of the least power of two that is at least `count`, but at most `cap`. */
inline int lane_bits(int64_t count, int cap) {
    int bits = 0;
    while (bits < cap && int64_t{1} << bits < count) {
        bits++;
    }
    return bits;
}

/* The value of the lane `distance` further on. Every lane of the warp must call it. */
template <typename T> __device__ T shuffle_down(T value, unsigned distance) {
    static_assert(sizeof(T) % 4 == 0);
    uint32_t words[sizeof(T) / 4];
    memcpy(words, &value, sizeof value);
    for (uint32_t &word : words) {
        word = __shfl_down_sync(ALL_LANES, word, distance);
    }
    memcpy(&value, words, sizeof value);
    return value;
}

/* ---- Rows ---------------------------------------------------------------------------------- */

constexpr unsigned BLOCK = 128; /* threads: few, since a block stays until its longest task ends */
constexpr int BATCH = 4;        /* the entries whose loads a lane has in flight */
constexpr int64_t RUN = 512;    /* the pieces that a lane folds before they join its total */

/* A team has `across` lanes side by side, `turns` times over. `turns` is a power of two. */
struct Team {
    unsigned across;
    unsigned turns;
    /* For n up to WARP, n * per_across >> 11 is n / across, at a tenth of the cost. */
    unsigned per_across = 2048 / across + 1;
    unsigned per_lanes = 2048 / (across * turns) + 1;

    /* Leaves in the first turn's lanes the merged states of all turns. */
    template <typename Reducer>
    __device__ void merge_turns(const Reducer &reducer, typename Reducer::State &state) const {
#pragma unroll 1
        for (unsigned step = turns / 2; step > 0; step /= 2) {
            reducer.merge(state, shuffle_down(state, step * across));
        }
    }
};

/* A team's note of an entry, unless the reducer's `term` is an object with a note() of its own. */
struct alignas(16) Link {
    int64_t index;
    int64_t slot;
};

template <typename Reducer> __device__ auto note_of(const Reducer &reducer, Link link) {
    if constexpr (requires { reducer.term.note(link); }) {
        return reducer.term.note(link);
    } else {
        return link;
    }
}

template <typename Reducer, typename Note>
__device__ auto term_of(const Reducer &reducer, int64_t row, Note note, int64_t column) {
    if constexpr (std::is_same_v<Note, Link>) {
        return reducer.term(Entry{row, note.index, note.slot}, column);
    } else {
        return reducer.term(note, column);
    }
}

/* A team writes notes of the `count` entries from `position`, and of the last again up to NOTES for
 * each of its lanes. */
template <int NOTES, typename Reducer, typename Note>
__device__ void write_notes(const Reducer &reducer, const Pattern &pattern, int64_t position,
                            unsigned count, unsigned lane, unsigned lanes, Note *notes) {
    unsigned offsets[NOTES];
    int64_t indices[NOTES];
    int64_t slots[NOTES];
    Note mine[NOTES];
    for (int i = 0; i < NOTES; i++) {
        offsets[i] = lane + i * lanes < count ? lane + i * lanes : count - 1;
    }
    pattern.indices.gather(position, offsets, indices);
    pattern.slots.gather(position, offsets, slots);
    for (int i = 0; i < NOTES; i++) {
        mine[i] = note_of(reducer, {indices[i], slots[i]});
    }
    for (int i = 0; i < NOTES; i++) {
        notes[lane + i * lanes] = mine[i];
    }
}

/* Merges the terms of BATCH notes, `step` apart, or of those below `count`. Past the end it loads
 * the first again, since loads that need no branch can all be in flight at once. */
template <bool WHOLE, int K, typename Reducer, typename Note>
__device__ void fold_batch(const Reducer &reducer, int64_t row, const Note *notes, unsigned step,
                           unsigned count, const int64_t (&columns)[K],
                           typename Reducer::State (&states)[K]) {
    typename Reducer::State terms[BATCH][K];
    for (int i = 0; i < BATCH; i++) {
        const Note note = notes[WHOLE || i * step < count ? i * step : 0];
        for (int k = 0; k < K; k++) {
            terms[i][k] = term_of(reducer, row, note, columns[k]);
        }
    }
    for (int i = 0; i < BATCH; i++) {
        for (int k = 0; k < K; k++) {
            reducer.merge(states[k], WHOLE || i * step < count ? terms[i][k] : reducer.start());
        }
    }
}

/* Each lane takes K columns of the strip, team.across apart. A lane past the last column repeats
 * it, and stores nothing. */
template <int K, typename Reducer>
__global__ void __launch_bounds__(BLOCK)
    fold_tasks(Reducer reducer, Pattern pattern, Schedule schedule, Team team, int64_t left,
               int64_t width, typename Reducer::State *pieces) {
    using Note = decltype(note_of(reducer, {}));
    constexpr int NOTES = 32 / sizeof(Note);
    /* A spare note for each team keeps the teams in different banks. */
    __shared__ Note board[BLOCK / WARP][(NOTES + 1) * WARP];
    const unsigned lanes = team.across * team.turns;
    const unsigned teams = WARP * team.per_lanes >> 11;
    const unsigned place = threadIdx.x % WARP * team.per_lanes >> 11;
    const unsigned lane = threadIdx.x % WARP - place * lanes;
    const unsigned turn = lane * team.per_across >> 11;
    const int64_t number = (int64_t{blockIdx.x} * (BLOCK / WARP) + threadIdx.x / WARP) * teams +
                           place - schedule.num_pieces;
    const Task task = place < teams && number < pattern.rows ? schedule.tasks[number] : Task{};
    Note *notes = board[threadIdx.x / WARP] + place * (NOTES * lanes + 1);
    left += (blockIdx.y * K - turn) * team.across + lane;
    int64_t columns[K];
    typename Reducer::State states[K];
    for (int k = 0; k < K; k++) {
        const int64_t column = left + int64_t{k} * team.across;
        columns[k] = column < width ? column : width - 1;
        states[k] = reducer.start();
    }
    int64_t position = task.begin();
#pragma unroll 1
    for (unsigned rest = task.count(); __any_sync(ALL_LANES, rest > 0);) {
        const unsigned count = rest < NOTES * lanes ? rest : NOTES * lanes;
        if (count > 0) {
            write_notes<NOTES>(reducer, pattern, position, count, lane, lanes, notes);
        }
        __syncwarp();
        /* Only a cheap term is worth a second copy of the loop. */
        unsigned i = turn;
#pragma unroll 1
        for (; !std::is_same_v<Note, Link> && i + (BATCH - 1) * team.turns < count;
             i += BATCH * team.turns) {
            fold_batch<true>(reducer, task.row, notes + i, team.turns, 0, columns, states);
        }
#pragma unroll 1
        for (; i < count; i += BATCH * team.turns) {
            fold_batch<false>(reducer, task.row, notes + i, team.turns, count - i, columns, states);
        }
        __syncwarp();
        position += count;
        rest -= count;
    }
    for (int k = 0; k < K; k++) {
        team.merge_turns(reducer, states[k]);
    }
#pragma unroll
    for (int k = 0; k < K; k++) {
        const int64_t column = left + int64_t{k} * team.across;
        if (task.span && turn == 0 && column < width) {
            if (number < 0) {
                pieces[number * width + column] = states[k];
            } else {
                reducer.finish(task.row, column, states[k]);
            }
        }
    }
}

/* A warp merges the pieces of a long row, for team.across columns. It does so in runs, since two
 * levels keep a float32 sum over a hub accurate. */
template <typename Reducer>
__global__ void __launch_bounds__(THREADS)
    join_pieces(Reducer reducer, Schedule schedule, Team team, int64_t left, int64_t width,
                const typename Reducer::State *pieces) {
    const int64_t number = thread_number() / WARP;
    const LongRow row = number < schedule.num_long_rows ? schedule.long_rows[number] : LongRow{};
    const unsigned turn = threadIdx.x % WARP / team.across;
    const int64_t column = left + int64_t{blockIdx.y} * team.across + threadIdx.x % team.across;
    const int64_t count = column < width ? row.count : 0;
    typename Reducer::State total = reducer.start();
#pragma unroll 1
    for (int64_t first = turn; first < count; first += RUN * team.turns) {
        typename Reducer::State run = reducer.start();
#pragma unroll 1
        for (int64_t i = first; i < count && i < first + RUN * team.turns;
             i += int64_t{4} * team.turns) {
            typename Reducer::State batch[4];
            for (int k = 0; k < 4; k++) {
                const int64_t piece = i + int64_t{k} * team.turns;
                batch[k] =
                    piece < count ? pieces[(row.first + piece) * width + column] : reducer.start();
            }
            for (const auto &piece : batch) {
                reducer.merge(run, piece);
            }
        }
        reducer.merge(total, run);
    }
    team.merge_turns(reducer, total);
    if (count > 0 && turn == 0) {
        reducer.finish(row.row, column, total);
    }
}

/* Calls launch(strips, left) until strips of `each` columns, one for each blockIdx.y, cover the
 * width. */
template <typename Launch> OpdockStatus by_strips(int64_t width, int64_t each, Launch launch) {
    for (int64_t left = 0; left < width; left += UINT16_MAX * each) {
        const unsigned strips = opdock_blocks(width - left, each);
        OPDOCK_TRY(launch(strips < UINT16_MAX ? strips : UINT16_MAX, left));
    }
    return OPDOCK_OK;
}

/* The grid finishes a strip of about 16 columns before it starts the next, which keeps more of the
 * rows that it gathers in the L2 cache. Narrow teams take turns, up to 8 lanes, if that leaves each
 * turn two entries of a typical row. */
inline Team team_for(int64_t columns, int64_t mean_length) {
    const int64_t strips = columns < WARP ? 1 : (columns + 15) / 16;
    const auto across = static_cast<unsigned>((columns + strips - 1) / strips);
    unsigned turns = 1;
    while (2 * across * turns <= 8 && int64_t{4} * turns <= mean_length) {
        turns *= 2;
    }
    return {across, turns};
}

/* `owner` is the tensor that the pattern came from. K is the number of columns for each lane. */
template <int K = 1, typename Reducer>
OpdockStatus reduce_rows(OpResource *res, const MXTensor *owner, const Pattern &pattern,
                         int64_t width, Reducer reducer) {
    if (pattern.rows == 0 || width == 0) {
        return OPDOCK_OK;
    }
    Schedule schedule;
    OPDOCK_TRY(schedule_of(res, owner, pattern, &schedule));
    typename Reducer::State *pieces = nullptr;
    if (schedule.num_pieces > 0) {
        pieces = static_cast<decltype(pieces)>(
            res->alloc_gpu(res, width, schedule.num_pieces * sizeof *pieces));
        OPDOCK_TRY(pieces ? OPDOCK_OK : OPDOCK_NO_MEMORY);
        pieces += schedule.num_pieces * width; /* their numbers are negative */
    }
    const Team team = team_for((width + K - 1) / K, pattern.nnz / pattern.rows);
    const unsigned blocks =
        opdock_blocks(schedule.num_pieces + pattern.rows,
                      int64_t{BLOCK / WARP} * (WARP / (team.across * team.turns)));
    OPDOCK_TRY(by_strips(width, int64_t{K} * team.across, [&](unsigned strips, int64_t left) {
        return opdock_launch(res, fold_tasks<K, Reducer>, {blocks, strips}, BLOCK, reducer, pattern,
                             schedule, team, left, width, pieces);
    }));
    const unsigned across = 1 << lane_bits(width, 3);
    return by_strips(width, across, [&](unsigned strips, int64_t left) {
        return opdock_launch(res, join_pieces<Reducer>,
                             {opdock_blocks(schedule.num_long_rows, THREADS / WARP), strips},
                             THREADS, reducer, schedule, {across, WARP / across}, left, width,
                             pieces);
    });
}

} // namespace gpu

#endif
