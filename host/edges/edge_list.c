/* Reads the edges line by line, and then asks whether the whole could mean something else. */
#include "edge_list.h"

#include "digits.h"
#include "layout.h"
#include "relabel.h"
#include "values.h"

#define FIRST_CAPACITY 1024
/* Fewer sources than this are often all different by chance. */
#define FEWEST_FOR_AN_INDEX 8

static const char *const end_names[] = {"source", "target"};

typedef struct Reader {
    Lines *lines;
    const EdgeOptions *options;
    EdgeList *list;
    Layout layout;
    int64_t capacity;
    bool is_wide; /* The ends are uint64 once an id has passed int32. */
    uint64_t largest[2];
    int64_t largest_line[2];
    bool reads_weights; /* A third column that has no name is checked even if it is not wanted. */
    Marks marks;
    Weight first_weight;
    bool weights_could_be_ids;
    int64_t real_weights;
    int64_t line_with_weight; /* These are the first such lines, or 0. */
    int64_t line_without_weight;
} Reader;

void edge_list_free(EdgeList *list) {
    free(list->ends[SOURCE]);
    free(list->ends[TARGET]);
    free(list->weights);
    free(list->ids);
    *list = (EdgeList){0};
}

/* ---- Storing ------------------------------------------------------------------------------- */

static bool resize(void **array, int64_t count, size_t size) {
    void *resized = reallocarray(*array, (size_t)count ?: 1, size);
    *array = resized ?: *array;
    return resized != NULL;
}

static OpdockStatus reserve(Reader *reader, int64_t capacity) {
    EdgeList *list = reader->list;
    const size_t size = reader->is_wide ? sizeof(uint64_t) : sizeof(uint32_t);
    reader->capacity = capacity;
    return resize(&list->ends[SOURCE], capacity, size) &&
                   resize(&list->ends[TARGET], capacity, size) &&
                   (!list->weights || resize(&list->weights, capacity, sizeof(double)))
               ? OPDOCK_OK
               : io_no_memory(reader->lines->error);
}

static OpdockStatus set_width(Reader *reader, bool is_wide) {
    EdgeList *list = reader->list;
    for (int end = SOURCE; end <= TARGET; end++) {
        void *ids = NULL;
        if (!resize(&ids, reader->capacity, is_wide ? sizeof(uint64_t) : sizeof(uint32_t))) {
            return io_no_memory(reader->lines->error);
        }
        for (int64_t i = 0; i < list->count; i++) {
            set_id(ids, is_wide, i, id_at(list->ends[end], reader->is_wide, i));
        }
        free(list->ends[end]);
        list->ends[end] = ids;
    }
    reader->is_wide = is_wide;
    return OPDOCK_OK;
}

static OpdockStatus note_largest(Reader *reader, int end, uint64_t id) {
    const EdgeOptions *options = reader->options;
    if (options->has_shape && id >= (uint64_t)options->shape[end]) {
        return lines_fail(reader->lines,
                          "the %s is %" PRIu64 ", but there are %" PRId64 " %s, counted from 0",
                          end_names[end], id, options->shape[end],
                          options->shape[0] == options->shape[1] ? "nodes"
                          : end == SOURCE                        ? "sources"
                                                                 : "destinations");
    }
    reader->largest[end] = id;
    reader->largest_line[end] = reader->lines->number;
    return id > INT32_MAX && !reader->is_wide ? set_width(reader, true) : OPDOCK_OK;
}

/* Ends an edge, whose weight has been stored, and leaves room for the next. */
static inline OpdockStatus add_edge(Reader *reader, const uint64_t *ids) {
    EdgeList *list = reader->list;
    for (int end = SOURCE; end <= TARGET; end++) {
        if (ids[end] > reader->largest[end] || list->count == 0) {
            OPDOCK_TRY(note_largest(reader, end, ids[end]));
        }
    }
    set_id(list->ends[SOURCE], reader->is_wide, list->count, ids[SOURCE]);
    set_id(list->ends[TARGET], reader->is_wide, list->count, ids[TARGET]);
    return ++list->count < reader->capacity ? OPDOCK_OK : reserve(reader, 2 * list->count);
}

static void store_weight(EdgeList *list, Weight weight) {
    char *weights = list->weights;
    if (weight.is_real && list->weight_dtype == OPDOCK_INT64) {
        list->weight_dtype = OPDOCK_FLOAT64;
        for (int64_t i = 0; i < list->count; i++) {
            int64_t whole = 0;
            memcpy(&whole, weights + i * sizeof whole, sizeof whole);
            memcpy(weights + i * sizeof whole, &(double){(double)whole}, sizeof whole);
        }
    }
    memcpy(weights + list->count * sizeof(double),
           list->weight_dtype == OPDOCK_INT64 ? (void *)&weight.whole : &weight.real,
           sizeof(double));
}

static OpdockStatus add_weight(Reader *reader, Field field) {
    const bool is_wanted = reader->options->wants_weights;
    const bool is_bare = field_size(field) == 2 && memcmp(field.start, "{}", 2) == 0;
    const char initial = ascii_lower(*field.start);
    if (initial == '{') {
        reader->weights_could_be_ids = false;
        field = is_wanted ? weight_in_dictionary(field) : (Field){0};
    } else if (!is_wanted && initial >= 'a' && initial <= 'z') {
        return OPDOCK_OK; /* A label leaves no doubt about the edge. */
    }
    if (is_wanted && !is_bare && field_size(field) == 0) {
        return lines_fail(reader->lines, "the edge has no weight");
    }
    int64_t *first = field_size(field) ? &reader->line_with_weight : &reader->line_without_weight;
    *first = *first ?: reader->lines->number;
    if (is_wanted && reader->line_with_weight && reader->line_without_weight) {
        return fail_on_line(reader->line_without_weight, reader->lines->error,
                            "the edge has no weight, but that of line %" PRId64 " has one",
                            reader->line_with_weight);
    }
    Weight weight = {0};
    if (field_size(field)) {
        OPDOCK_TRY(read_weight(reader->lines, field, is_wanted ? &reader->marks : NULL, &weight));
    }
    reader->weights_could_be_ids = reader->weights_could_be_ids && weight.real >= 0 &&
                                   weight.real < 0x1p64 &&
                                   (double)(uint64_t)weight.real == weight.real;
    reader->real_weights += weight.is_real;
    if (reader->list->count == 0) {
        reader->first_weight = weight;
    }
    if (is_wanted) {
        store_weight(reader->list, weight);
    }
    return OPDOCK_OK;
}

/* ---- Lines --------------------------------------------------------------------------------- */

static OpdockStatus wrong_width(const Reader *reader, const Row *row) {
    Lines *lines = reader->lines;
    const Layout *layout = &reader->layout;
    const int width = layout->columns.width;
    const Field line = rest_of_line(lines->stream->next);
    const char *cause = "";
    if (row->filled > width) {
        cause = layout->separator == ',' ? "; a decimal comma or a thousands separator may have "
                                           "split a number, or a column may lack a name"
                                         : "";
    } else if (line.end == lines->stream->end) {
        cause = "; the file may have been cut short";
    } else if (reader->list->count == 1 && !layout->is_named && layout->separator == BLANKS) {
        cause = "; if that line gives the sizes of a Matrix Market file, its banner is missing";
    }
    const Phrase origin = layout->width_line ? phrase("line %" PRId64, layout->width_line)
                                             : phrase("the list of names");
    const OpdockStatus status =
        lines_fail(lines, "\"%s\" has %d column%s, but %s has %d%s", field_text(line).text,
                   row->filled, plural(row->filled), origin.text, width, cause);
    if (row->filled == width + 1 && layout->width_line && reader->list->count == 0) {
        ADD_TEXT(lines->error->message,
                 "; if the first is an index, name them all, as in %s\"index,source,target%s\"",
                 reader->options->spelling.columns, width > 2 ? ",weight" : "");
    }
    return status;
}

static OpdockStatus read_any_line(Reader *reader) {
    Lines *lines = reader->lines;
    const Columns *columns = &reader->layout.columns;
    char *line = lines->stream->next;
    if (is_empty_row(line)) {
        return OPDOCK_OK;
    }
    if (comment_of(line)) {
        return comment_may_be_edge(line, reader->layout.separator, columns)
                   ? lines_fail(lines,
                                "\"%s\" may be an edge or a comment; remove the line or its mark",
                                field_text(rest_of_line(line)).text)
                   : OPDOCK_OK;
    }
    Row row;
    split_row(line, reader->layout.separator, &row);
    if (row.is_open) {
        return lines_fail(lines,
                          "\"%s\" ends inside quotes or braces; the file may have been cut short, "
                          "or a field may span lines",
                          field_text(rest_of_line(line)).text);
    }
    if (row.count < columns->width || row.filled > columns->width) {
        return wrong_width(reader, &row);
    }
    uint64_t ids[2] = {0};
    for (int end = SOURCE; end <= TARGET; end++) {
        OPDOCK_TRY(read_id(lines, row.fields[columns->of[end]], end_names[end], &ids[end]));
    }
    if (reader->reads_weights) {
        OPDOCK_TRY(add_weight(reader, row.fields[columns->of[WEIGHT]]));
    }
    return add_edge(reader, ids);
}

/* Nearly every line is two ids and perhaps a number, with one separator between them. This returns
 * the end of such a line, and NULL for any other. */
static inline char *scan_plain_line(char *at, char gap, int width, uint64_t *ids, Field *third) {
    at = scan_digits(at, &ids[SOURCE]);
    at = at && *at == gap ? scan_digits(at + 1, &ids[TARGET]) : NULL;
    if (at && width == 3) {
        if (*at != gap || !is_digit(at[1])) {
            return NULL;
        }
        third->start = ++at;
        while (is_digit(*at) || *at == '.') {
            at++;
        }
        third->end = at;
    }
    return at && ends_line(*at) ? at : NULL;
}

/* Reads the plain lines that come next in the window, and stops at the start of any other. */
static OpdockStatus read_plain_lines(Reader *reader) {
    Lines *lines = reader->lines;
    const char gap = reader->layout.gap;
    const int width = reader->layout.columns.width;
    const char *whole = lines->whole;
    char *line = lines->stream->next;
    for (;; lines->number++) {
        uint64_t ids[2];
        Field third = {0};
        char *end = scan_plain_line(line, gap, width, ids, &third);
        if (end && end[0] == '\r' && end[1] == '\n') {
            end++;
        }
        /* The window's last line is left for a step that can move the window on. */
        if (!end || end + 1 >= whole) {
            lines->stream->next = line;
            return OPDOCK_OK;
        }
        if (third.start && reader->reads_weights) {
            OPDOCK_TRY(add_weight(reader, third));
        }
        OPDOCK_TRY(add_edge(reader, ids));
        line = end + 1;
    }
}

static OpdockStatus read_lines(Reader *reader) {
    const Columns columns = reader->layout.columns;
    const bool is_usual = columns.of[SOURCE] == 0 && columns.of[TARGET] == 1 && columns.width <= 3;
    while (stream_available(reader->lines->stream)) {
        OPDOCK_TRY(is_usual ? read_plain_lines(reader) : OPDOCK_OK);
        OPDOCK_TRY(read_any_line(reader));
        OPDOCK_TRY(lines_advance(reader->lines));
    }
    return OPDOCK_OK;
}

/* ---- The whole ----------------------------------------------------------------------------- */

static uint64_t end_of(const Reader *reader, int end, int64_t edge) {
    return id_at(reader->list->ends[end], reader->is_wide, edge);
}

static bool sources_count_rows(const Reader *reader) {
    const uint64_t first = end_of(reader, SOURCE, 0);
    bool counts = first <= reader->layout.has_header;
    for (int64_t i = 1; counts && i < reader->list->count; i++) {
        counts = end_of(reader, SOURCE, i) == first + (uint64_t)i;
    }
    return counts;
}

/* The index of a table that has been filtered ascends, with gaps. */
static bool sources_ascend(const Reader *reader) {
    bool ascend = true;
    for (int64_t i = 1; ascend && i < reader->list->count; i++) {
        ascend = end_of(reader, SOURCE, i) > end_of(reader, SOURCE, i - 1);
    }
    return ascend;
}

/* The index of one that has been sorted or shuffled has each row's number once. */
static OpdockStatus sources_permute_rows(const Reader *reader, bool *permute) {
    const int64_t count = reader->list->count;
    *permute = reader->largest[SOURCE] + 1 == (uint64_t)count;
    bool *seen = *permute ? calloc((size_t)count, sizeof *seen) : NULL;
    if (*permute && !seen) {
        return io_no_memory(reader->lines->error);
    }
    for (int64_t i = 0; *permute && i < count; i++) {
        bool *mark = &seen[end_of(reader, SOURCE, i)];
        *permute = !*mark;
        *mark = true;
    }
    free(seen);
    return OPDOCK_OK;
}

static OpdockStatus sources_may_be_index(const Reader *reader, bool *may) {
    const Layout *layout = &reader->layout;
    *may = false;
    /* NetworkX writes a weighted path just so, but with spaces. */
    if (layout->columns.width != 3 || !reader->weights_could_be_ids ||
        (layout->gap == ' ' && !layout->has_header)) {
        return OPDOCK_OK;
    }
    const bool are_many = reader->list->count >= FEWEST_FOR_AN_INDEX;
    *may = sources_count_rows(reader) || (are_many && sources_ascend(reader));
    return *may || !are_many ? OPDOCK_OK : sources_permute_rows(reader, may);
}

/* pandas writes "0,1,2" above columns that have no names, and a point in every real weight. */
static bool first_line_numbers_columns(const Reader *reader) {
    const Weight third = reader->first_weight;
    return end_of(reader, SOURCE, 0) == 0 && end_of(reader, TARGET, 0) == 1 && !third.is_real &&
           third.whole == 2 && reader->real_weights &&
           reader->real_weights == reader->list->count - 1;
}

/* Matrix Market starts with "ROWS COLUMNS ENTRIES", and other formats with "NODES EDGES". */
static bool first_line_gives_sizes(const Reader *reader) {
    const uint64_t rest = (uint64_t)reader->list->count - 1;
    const uint64_t first[] = {end_of(reader, SOURCE, 0), end_of(reader, TARGET, 0)};
    const bool is_matrix = reader->layout.columns.width == 3;
    const Weight third = reader->first_weight;
    bool gives = rest > 0 && first[SOURCE] == reader->largest[SOURCE] &&
                 (is_matrix ? !third.is_real && (uint64_t)third.whole == rest : first[1] == rest);
    for (int64_t i = 1; gives && i < reader->list->count; i++) {
        const uint64_t target = end_of(reader, TARGET, i);
        gives = is_matrix ? end_of(reader, SOURCE, i) > 0 && target > 0 && target <= first[1]
                          : target <= first[0];
    }
    return gives;
}

/* Returns what else columns without names may be, or NULL. */
static const char *other_meaning(const Reader *reader, bool may_be_index) {
    const Layout *layout = &reader->layout;
    const bool has_third = layout->columns.width == 3;
    if (!layout->has_header && first_line_gives_sizes(reader)) {
        return has_third ? "this may be an edge, or the sizes of a Matrix Market file whose banner "
                           "is missing"
                         : "this may be an edge, or the numbers of nodes and edges";
    }
    if (may_be_index) {
        return "the first column differs in every row, so it may hold sources, or be an index "
               "column such as pandas writes";
    }
    if (!layout->has_header && layout->gap != ' ' && first_line_numbers_columns(reader)) {
        return "this may be an edge, or a header in which pandas numbers the columns, and which "
               "you should remove";
    }
    if (has_third && reader->list->count == 3 && reader->weights_could_be_ids &&
        (reader->largest[SOURCE] | reader->largest[TARGET]) <= 1) {
        return "these may be three edges, or the rows of an adjacency matrix";
    }
    return NULL;
}

static OpdockStatus check_whole(const Reader *reader) {
    const Layout *layout = &reader->layout;
    const Marks *marks = &reader->marks;
    const int64_t count = reader->list->count;
    OpdockError *error = reader->lines->error;
    if (layout->claim.line && layout->claim.edges != count) {
        return fail_on_line(layout->claim.line, error,
                            "the header promises %" PRId64 " edges, but the file has %" PRId64
                            "; if the file is whole, correct or remove this line",
                            layout->claim.edges, count);
    }
    /* Where semicolons separate, the point is often the mark for thousands. */
    if (marks->mark && !marks->is_decimal && (marks->mark == ',' || layout->separator == ';')) {
        return fail_on_line(marks->line, error,
                            "the weight \"%s\" may be a fraction or have a thousands separator, "
                            "and no other weight shows which; save the file with commas between "
                            "the columns, decimal points, and no thousands separators",
                            marks->first.text);
    }
    if (!count || layout->is_named || layout->claim.line) {
        return OPDOCK_OK;
    }
    bool may_be_index = false;
    OPDOCK_TRY(sources_may_be_index(reader, &may_be_index));
    const char *doubt = other_meaning(reader, may_be_index);
    if (doubt) {
        return fail_on_line(layout->first_line, error,
                            "%s; to read every line as an edge, name the columns in a header or "
                            "as in %s\"source,target%s\"",
                            doubt, reader->options->spelling.columns,
                            layout->columns.width == 3 ? ",weight\" or \"index,source,target" : "");
    }
    return OPDOCK_OK;
}

static OpdockStatus infer_nodes(const Reader *reader, int64_t *nodes) {
    const EdgeSpelling *spelling = &reader->options->spelling;
    const Claim *claim = &reader->layout.claim;
    const int64_t count = reader->list->count;
    const int64_t most = EDGES_SPARE_NODES + EDGES_NODES_PER_EDGE * count;
    const int end = reader->largest[TARGET] > reader->largest[SOURCE];
    const bool has_large_id = reader->largest[end] >= (uint64_t)most;
    if (has_large_id || claim->nodes > most) {
        return fail_on_line(has_large_id ? reader->largest_line[end] : claim->line,
                            reader->lines->error,
                            "the %s %" PRIu64 " is out of all proportion to %" PRId64 " edge%s; "
                            "give %s to number the ids from 0, or %s if there are so many nodes",
                            has_large_id ? "id" : "number of nodes",
                            has_large_id ? reader->largest[end] : (uint64_t)claim->nodes, count,
                            plural(count), spelling->relabel, spelling->nodes);
    }
    *nodes = count ? (int64_t)reader->largest[end] + 1 : 0;
    *nodes = claim->nodes > *nodes ? claim->nodes : *nodes;
    return OPDOCK_OK;
}

static OpdockStatus number_nodes(Reader *reader, int64_t *nodes) {
    EdgeList *list = reader->list;
    const Claim *claim = &reader->layout.claim;
    OpdockError *error = reader->lines->error;
    OPDOCK_TRY(relabel(list->ends, list->count, reader->is_wide, &list->ids, nodes, error));
    if (claim->line && *nodes > claim->nodes) {
        return fail_on_line(claim->line, error,
                            "the header promises %" PRId64 " nodes, but the file has %" PRId64
                            " ids; if they are right, correct or remove this line",
                            claim->nodes, *nodes);
    }
    list->id_dtype = *nodes && list->ids[*nodes - 1] > INT64_MAX ? OPDOCK_UINT64 : OPDOCK_INT64;
    return reader->is_wide && *nodes <= INT32_MAX ? set_width(reader, false) : OPDOCK_OK;
}

static OpdockStatus read_list(Reader *reader) {
    const EdgeOptions *options = reader->options;
    EdgeList *list = reader->list;
    OPDOCK_TRY(layout_read(reader->lines, options, &reader->layout));
    if (options->wants_weights && !options->columns && reader->layout.columns.may_hide_weight) {
        return fail_on_line(reader->layout.width_line, reader->lines->error,
                            "several columns may hold the weights; name just one of them weight, "
                            "in the header or as in %s\"source,target,weight,time\"",
                            options->spelling.columns);
    }
    reader->reads_weights = reader->layout.columns.of[WEIGHT] != NO_COLUMN &&
                            (options->wants_weights || !reader->layout.is_named);
    if (options->wants_weights && !resize(&list->weights, 1, sizeof(double))) {
        return io_no_memory(reader->lines->error);
    }
    OPDOCK_TRY(reserve(reader, FIRST_CAPACITY));
    OPDOCK_TRY(read_lines(reader));
    OPDOCK_TRY(check_whole(reader));
    if (list->count && !reader->line_with_weight) {
        free(list->weights);
        list->weights = NULL;
    }
    OPDOCK_TRY(reserve(reader, list->count));
    if (options->has_shape) {
        memcpy(list->shape, options->shape, sizeof list->shape);
    } else {
        OPDOCK_TRY(options->relabels ? number_nodes(reader, list->shape)
                                     : infer_nodes(reader, list->shape));
        list->shape[TARGET] = list->shape[SOURCE];
    }
    list->index_dtype = reader->is_wide ? OPDOCK_INT64 : OPDOCK_INT32;
    return OPDOCK_OK;
}

OpdockStatus edge_list_read(Lines *lines, const EdgeOptions *options, EdgeList *list) {
    *list = (EdgeList){.weight_dtype = OPDOCK_INT64};
    Reader reader = {
        .lines = lines, .options = options, .list = list, .weights_could_be_ids = true};
    const OpdockStatus status = read_list(&reader);
    if (status != OPDOCK_OK) {
        edge_list_free(list);
    }
    return status;
}
