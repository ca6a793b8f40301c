#include "layout.h"

/* So many lines of text may come before a header that names the source and the target. */
#define MAX_TEXT_LINES 16
#define MAX_NAMES_BYTES 4096

/* A copy outlives the window. */
typedef struct Copy {
    int64_t line; /* This is 0 if nothing was copied. */
    bool is_cut;
    char text[MAX_NAMES_BYTES + sizeof "\n"];
} Copy;

typedef struct Preamble {
    Lines *lines;
    const EdgeOptions *options;
    Layout *layout;
    char declared;         /* This is the separator of a line such as "sep=;". */
    char header_separator; /* With this one, the header names both ends. It is 0 if none does. */
    int text_lines;
    int64_t first_text_line;
    Excerpt first_text;
    Copy header;  /* This is the last line of text. */
    Copy comment; /* This is the last comment. */
} Preamble;

static void copy_line(Copy *copy, char *text, int64_t line) {
    const size_t size = field_size(rest_of_line(text));
    copy->is_cut = size > MAX_NAMES_BYTES;
    const size_t kept = copy->is_cut ? MAX_NAMES_BYTES : size;
    memcpy(copy->text, text, kept);
    copy->text[kept] = '\n';
    copy->text[kept + 1] = '\0';
    copy->line = line;
}

static Excerpt line_text(char *line) {
    return field_text(rest_of_line(line));
}

static bool line_has(char *line, char character) {
    return memchr(line, character, field_size(rest_of_line(line))) != NULL;
}

static OpdockStatus check_names_fit(const Copy *copy, const Row *names, OpdockError *error) {
    return copy->is_cut || names->filled > MAX_FIELDS
               ? io_malformed(
                     error,
                     "the names of the columns are past the limit of %d names in %d bytes; "
                     "save only the columns that you need",
                     MAX_FIELDS, MAX_NAMES_BYTES)
               : OPDOCK_OK;
}

/* ---- The lines before the edges ------------------------------------------------------------ */

static OpdockStatus take_given_columns(Preamble *preamble) {
    const EdgeOptions *options = preamble->options;
    Copy given = {.is_cut = strlen(options->columns) > MAX_NAMES_BYTES};
    SET_TEXT(given.text, "%.*s\n", MAX_NAMES_BYTES, options->columns);
    Row names;
    split_row(given.text, ',', &names);
    OPDOCK_TRY(check_names_fit(&given, &names, preamble->lines->error));
    if (!find_columns(&names, &preamble->layout->columns)) {
        return io_malformed(preamble->lines->error,
                            "%s\"%s\" must name the file's columns in order, with one source and "
                            "one target, as in \"id,source,target,weight\"",
                            options->spelling.columns, line_text(given.text).text);
    }
    return OPDOCK_OK;
}

static bool take_count(char **at, const char *label, int64_t *count) {
    *at += strspn(*at, " \t,;\"");
    if (!skip_word(at, label)) {
        return false;
    }
    *at += strspn(*at, " \t,;\"");
    return scan_int64(at, count) == SCAN_OK && *count >= 0;
}

static void take_comment(Preamble *preamble, char *text) {
    Claim claim = {.line = preamble->lines->number};
    copy_line(&preamble->comment, text, claim.line);
    if (take_count(&text, "Nodes:", &claim.nodes) && take_count(&text, "Edges:", &claim.edges)) {
        preamble->layout->claim = claim;
    }
}

static bool take_declaration(Preamble *preamble, char *line) {
    line += *line == '"';
    if (preamble->text_lines || !skip_word(&line, "sep=") || !*line || !strchr(",;|\t ", *line)) {
        return false;
    }
    preamble->declared = *line;
    return true;
}

static void take_text(Preamble *preamble, char *line) {
    copy_line(&preamble->header, line, preamble->lines->number);
    if (preamble->text_lines++ == 0) {
        preamble->first_text_line = preamble->lines->number;
        preamble->first_text = line_text(line);
    }
    for (const char *each = ",;|\t "; *each && !preamble->header_separator; each++) {
        Row names;
        Columns columns;
        split_row(preamble->header.text, *each, &names);
        if (find_columns(&names, &columns)) {
            preamble->header_separator = *each;
            preamble->layout->columns =
                preamble->options->columns ? preamble->layout->columns : columns;
        }
    }
}

/* pandas writes ",0,1" above an index and columns that have no names. */
static bool numbers_its_columns(const Row *row) {
    bool numbers = row->filled > 2 && row->filled <= MAX_FIELDS && !field_size(row->fields[0]);
    for (int i = 1; numbers && i < row->filled; i++) {
        numbers = strcmp(field_text(row->fields[i]).text, phrase("%d", i - 1).text) == 0;
    }
    return numbers;
}

static bool starts_an_edge(const Preamble *preamble, char *line) {
    if (!preamble->options->columns) {
        return starts_like_number(skip_blanks(line));
    }
    Row row;
    split_row(line, (char)(preamble->declared ?: separator_of(line)), &row);
    const int source = preamble->layout->columns.of[SOURCE];
    return source < row.filled && starts_like_number(row.fields[source].start) &&
           !numbers_its_columns(&row);
}

bool comment_may_be_edge(char *line, char separator, const Columns *columns) {
    Row row;
    split_row(line, separator, &row);
    bool may = true;
    for (int end = SOURCE; may && end <= TARGET; end++) {
        const int place = columns->of[end];
        may = place > 0 && place < row.filled && starts_like_number(row.fields[place].start);
    }
    return may;
}

static OpdockStatus pass_preamble(Preamble *preamble) {
    Lines *lines = preamble->lines;
    Stream *stream = lines->stream;
    /* A tab at the start of the first line may follow an empty field. */
    while (stream_available(stream) && stream->next > stream->buffer &&
           is_blank(stream->next[-1])) {
        stream->next--;
    }
    while (stream_available(stream) && preamble->text_lines <= MAX_TEXT_LINES) {
        char *line = stream->next;
        char *comment = comment_of(line);
        if (comment &&
            comment_may_be_edge(line, (char)(preamble->header_separator ?: separator_of(comment)),
                                &preamble->layout->columns)) {
            break;
        }
        if (comment) {
            stream->next = comment - 1;
            if (lines_at_banner(lines)) {
                return lines_fail(lines, "this is a Matrix Market file, not an edge list. The "
                                         "command reads one that starts with its banner; in "
                                         "Python, call opdock.Graph(scipy.io.mmread(path))");
            }
            take_comment(preamble, comment);
        } else if (!is_empty_row(line) && !take_declaration(preamble, line)) {
            if (preamble->header_separator || starts_an_edge(preamble, line)) {
                break;
            }
            take_text(preamble, line);
        }
        OPDOCK_TRY(lines_advance(lines));
    }
    return OPDOCK_OK;
}

/* ---- The columns --------------------------------------------------------------------------- */

static void choose_separator(Preamble *preamble, char *edge) {
    Layout *layout = preamble->layout;
    const char named = preamble->header_separator;
    const bool follows_header = named && named != BLANKS && line_has(edge, named);
    layout->gap = (char)(preamble->declared ?: follows_header ? named : separator_of(edge));
    /* Only under names does each tab count, since a field may then be empty or hold spaces. */
    const bool counts_tabs = preamble->declared || preamble->options->columns ||
                             (layout->has_header && line_has(preamble->header.text, '\t'));
    layout->separator = (char)(layout->gap == '\t' && !counts_tabs ? BLANKS : layout->gap);
}

/* A line that is skipped as a header must not be an edge with a fault in it. */
static OpdockStatus check_header_is_one(Preamble *preamble, const Row *names, const Row *edge) {
    bool is_doubtful = names->is_open;
    for (int i = 0; !is_doubtful && i < names->filled; i++) {
        is_doubtful = starts_like_number(names->fields[i].start);
    }
    is_doubtful = is_doubtful || (names->filled > 1 && field_size(names->fields[0]) &&
                                  strcmp(field_text(names->fields[0]).text,
                                         field_text(names->fields[1]).text) == 0);
    if (!is_doubtful || (numbers_its_columns(names) && edge->filled && field_size(*edge->fields))) {
        return OPDOCK_OK;
    }
    return fail_on_line(preamble->header.line, preamble->lines->error,
                        "\"%s\" may be a header or a damaged edge; correct it, or start the line "
                        "with # to have it skipped",
                        line_text(preamble->header.text).text);
}

static OpdockStatus unclear_names(const Preamble *preamble, Copy *names, const char *cause) {
    return fail_on_line(
        names->line, preamble->lines->error,
        "\"%s\" %s; name the columns in the file's order, as in %s\"target,source\" "
        "or %s\"index,source,target\"",
        line_text(skip_blanks(names->text)).text, cause, preamble->options->spelling.columns,
        preamble->options->spelling.columns);
}

static OpdockStatus check_header_allows_places(Preamble *preamble, const Row *names) {
    Layout *layout = preamble->layout;
    if (names->filled != layout->columns.width) {
        return fail_on_line(preamble->header.line, preamble->lines->error,
                            "the header \"%s\" has %d name%s, but line %" PRId64 " has %d columns; "
                            "correct it, or start the line with # to have it skipped",
                            line_text(preamble->header.text).text, names->filled,
                            plural(names->filled), layout->first_line, layout->columns.width);
    }
    if (!allows_usual_order(names)) {
        return unclear_names(preamble, &preamble->header,
                             role_of(names->fields[0]) == ROW_NUMBER
                                 ? "may start with an index column, such as pandas writes"
                                 : "may have another order than source, target, weight");
    }
    layout->is_named = names->filled == 2 || role_of(names->fields[2]) < ROW_NUMBER;
    return OPDOCK_OK;
}

/* SNAP and NumPy put the names in a comment. As that may be prose, it never reorders anything. */
static OpdockStatus check_comment_allows_places(Preamble *preamble) {
    Layout *layout = preamble->layout;
    Row names;
    Columns named;
    split_row(preamble->comment.text, layout->separator, &names);
    if (!find_columns(&names, &named) || named.width > layout->columns.width) {
        return OPDOCK_OK;
    }
    layout->is_named = named.of[SOURCE] == 0 && named.of[TARGET] == 1;
    return layout->is_named ? OPDOCK_OK
                            : unclear_names(preamble, &preamble->comment,
                                            "may have another order than source, target, weight");
}

/* With tabs between the columns, "1 234" may be one number. */
static bool may_group_by_spaces(const Layout *layout, const Row *edge) {
    for (int i = 1; layout->separator == BLANKS && layout->gap == '\t' && i < edge->filled; i++) {
        const Field field = edge->fields[i];
        if (field.start == edge->fields[i - 1].end + 1 && field.start[-1] == ' ' &&
            strspn(field.start, "0123456789") == 3) {
            return true;
        }
    }
    return false;
}

static OpdockStatus take_places(Preamble *preamble, const Row *edge) {
    Lines *lines = preamble->lines;
    const Excerpt shown = line_text(lines->stream->next);
    if (edge->filled < 2) {
        return lines_fail(lines, "expected a source and a target, but \"%s\" is one column",
                          shown.text);
    }
    if (edge->filled > 3) {
        return lines_fail(lines,
                          "expected two or three columns, but \"%s\" has %d. If no %s has split a "
                          "number, and this is a list of edges and no matrix, name all the "
                          "columns, as in %s\"source,target,weight,time\" or "
                          "\"index,source,target,weight\"",
                          shown.text, edge->filled,
                          preamble->layout->separator == ',' ? "decimal comma"
                                                             : "thousands separator",
                          preamble->options->spelling.columns);
    }
    if (may_group_by_spaces(preamble->layout, edge)) {
        return lines_fail(
            lines, "in \"%s\", the space may part columns or thousands; use only tabs", shown.text);
    }
    preamble->layout->columns =
        (Columns){.width = edge->filled, .of = {0, 1, edge->filled == 3 ? 2 : NO_COLUMN}};
    preamble->layout->width_line = lines->number;
    return OPDOCK_OK;
}

static OpdockStatus choose_columns(Preamble *preamble, char *line) {
    Layout *layout = preamble->layout;
    Row edge;
    Row names = {0};
    split_row(line, layout->separator, &edge);
    if (layout->has_header) {
        split_row(preamble->header.text, layout->separator, &names);
        OpdockError *error = preamble->lines->error;
        OPDOCK_TRY(io_locate(check_names_fit(&preamble->header, &names, error),
                             phrase("line %" PRId64, preamble->header.line).text, error));
    }
    if (!preamble->header_separator) {
        OPDOCK_TRY(check_header_is_one(preamble, &names, &edge));
    }
    layout->is_named = preamble->options->columns || find_columns(&names, &layout->columns);
    if (layout->is_named) {
        layout->width_line = preamble->options->columns ? 0 : preamble->header.line;
        return OPDOCK_OK;
    }
    OPDOCK_TRY(take_places(preamble, &edge));
    if (layout->has_header) {
        return check_header_allows_places(preamble, &names);
    }
    return preamble->comment.line ? check_comment_allows_places(preamble) : OPDOCK_OK;
}

OpdockStatus layout_read(Lines *lines, const EdgeOptions *options, Layout *layout) {
    *layout = (Layout){.columns.of[WEIGHT] = NO_COLUMN};
    Preamble preamble = {.lines = lines, .options = options, .layout = layout};
    if (options->columns) {
        OPDOCK_TRY(take_given_columns(&preamble));
    }
    OPDOCK_TRY(pass_preamble(&preamble));
    const bool has_edges = stream_available(lines->stream) > 0;
    layout->has_header = preamble.text_lines > 0;
    layout->first_line = lines->number;
    if (!preamble.header_separator && preamble.text_lines > has_edges) {
        return fail_on_line(preamble.first_text_line, lines->error,
                            "expected a list of edges, whose ids are whole numbers, but found "
                            "\"%s\". If nodes have names, number them first; if this is a title, "
                            "start it with #",
                            preamble.first_text.text);
    }
    if (has_edges) {
        choose_separator(&preamble, lines->stream->next);
        return choose_columns(&preamble, lines->stream->next);
    }
    if (!layout->has_header && !layout->claim.line && !options->has_shape) {
        return lines_fail(lines, "the file is empty of edges; for a graph that has none, give %s",
                          options->spelling.nodes);
    }
    return OPDOCK_OK;
}
