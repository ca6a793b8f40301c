/* A shape rule, whose grammar is in <opdock/abi.h>, is parsed once into a tree of nodes. */
#pragma once

#include "base/error.h"
#include "base/object.h"

enum {
    MAX_RULE_LENGTH = 2048,
    MAX_RULE_NESTING = 32,
    MAX_RULE_NAMES = 64,
    MAX_RULE_ITEMS = OPDOCK_MAX_RANK + 2, /* between brackets; groups may be empty */
    NO_INDEX = -1,
};

/* The comments say what each kind has in the fields of a Node. */
typedef enum NodeKind {
    NODE_IF, /* `left` if `condition` holds, else `right`; of sizes or of shapes */

    NODE_NUMBER,    /* `number` */
    NODE_NAME,      /* names[index] */
    NODE_ATTR,      /* the int attribute `index` */
    NODE_ITEM,      /* item `number` of the int list `index` */
    NODE_OPERATION, /* the OPDOCK_STEP_ operation `index`, of `left` and `right` */
    NODE_PRODUCT,   /* of the group names[index] */
    NODE_ANY,       /* "_" */
    NODE_UNKNOWN,   /* a size that the kernel decides; at most `left`, unless that is NULL */
    NODE_GROUP,     /* names[index] */
    NODE_SHAPE,     /* the list of axes in `left`, the nnz in `right`, and like input `index` */

    NODE_AND, /* of `left` and `right` */
    NODE_OR,
    NODE_NOT,        /* of `left` */
    NODE_HAS_INPUT,  /* `index` */
    NODE_STORAGE_IS, /* input `index` has the storage type `number` */
    NODE_RANK_IS,
    NODE_HAS_ATTR, /* attribute `index` is set */
    NODE_ATTR_IS,  /* it is `number`, which for a choice is its place */

    /* These are facts, which apply if their `condition` is NULL or holds. */
    NODE_EQUAL, /* `left` and `right` */
    NODE_AT_MOST,
    NODE_LESS,
    NODE_BATCH, /* names[index] */
} NodeKind;

/* Node.marks */
enum {
    MARK_BROADCAST = 1, /* "~n" */
    MARK_OPTIONAL = 2,  /* "n?" */
    MARK_PLACED = 4,    /* "n@dim", where `number` is the attribute */
    MARK_BRACKETS = 8,  /* a shape that lists its axes */
};

typedef struct Node {
    NodeKind kind;
    int32_t index;
    int64_t number;
    const struct Node *left, *right, *condition;
    const struct Node *next; /* in a list of axes or of facts */
    const char *text;        /* what it was parsed from, for messages */
    int32_t length;
    uint32_t marks;
} Node;

typedef struct RuleName {
    const char *text;
    int32_t length;
    bool is_group;
    const Node *definition; /* or NULL if inputs give it; a NODE_UNKNOWN if the kernel does */
} RuleName;

typedef struct RuleSide {
    uint32_t count;
    bool repeats;
    const Node *arguments[OPDOCK_MAX_ARGS];
} RuleSide;

/* A bound is a size, which may be negated, or else a real number. */
typedef struct Bound {
    const Node *size;
    bool is_negated, is_open;
    double real;
} Bound;

typedef struct Interval {
    Bound bounds[2]; /* the lower, then the upper */
    const char *text;
    int32_t length;
} Interval;

typedef struct Rule {
    const char *text;
    RuleSide sides[2];                          /* OPDOCK_INPUT and OPDOCK_OUTPUT */
    const Interval *intervals[OPDOCK_MAX_ARGS]; /* of each input, or NULL */
    const Node *facts;
    int32_t num_names;
    RuleName names[MAX_RULE_NAMES];
} Rule;

/* Parses op->shapes, and a copy of it, into the arena. The operator's names must be valid. An
 * error quotes the rule and names the place in it, unless `place` is there to receive that. */
OpdockStatus rule_parse(const OpdockOpDef *op, Arena **arena, const Rule **rule, ptrdiff_t *place,
                        OpdockError *error);

/* Checks that the rule has as many arguments as the operator. */
OpdockStatus rule_check_counts(const Rule *rule, const OpdockOpDef *op, OpdockError *error);

static inline const Node *rule_argument(const Rule *rule, uint32_t side, uint32_t position) {
    const RuleSide *list = &rule->sides[side];
    return list->arguments[position < list->count ? position : list->count - 1];
}
