/* Terms hold what the steps of a shape rule say of a call's sizes. Each size of an input, and each
 * int attribute, is a variable. The rule's equalities define some variables by others. */
#pragma once

#include "random.h"

enum { MAX_TERMS = 2048, NNZ_AXIS = OPDOCK_MAX_RANK };

/* These are operations besides OPDOCK_STEP_NUMBER and the arithmetic ones. */
enum { TERM_VARIABLE = -1, TERM_NAME = -2, TERM_REQUIREMENT = -3 };

/* A term is known by its place, and place 0 stands for none. */
typedef struct Term {
    int32_t operation;
    int left, right;
    int64_t number; /* A variable has its value here, and a name its number in the line. */
    int weight;     /* This counts the terms that it is made of. */
    int definition; /* If there is one, the term stands for that. */
    /* The rest is for variables. */
    int form; /* A sample line spells it so, in place of its value. */
    int input;
    const char *word; /* Its name in the rule starts here. A TERM_NAME may have one too. */
    bool is_attr;
    bool is_bound; /* A requirement or an interval depends on it. */
} Term;

/* This is one end of an interval: a term, or else a real number. */
typedef struct End {
    int term;
    double real;
    bool is_open;
} End;

/* Zeros make empty terms. */
typedef struct Terms {
    Term all[MAX_TERMS];
    int count;
    int sizes[OPDOCK_MAX_ARGS][NNZ_AXIS + 1];
    int attrs[OPDOCK_MAX_ARGS];
    End ends[OPDOCK_MAX_ARGS][2];
    uint64_t bounded;     /* a bit for each input that has an interval */
    uint64_t stretched;   /* a bit for each that was given a 1 to broadcast */
    uint64_t given_attrs; /* Only these become variables. */
    const char *rule; /* This is the text of the shape rule, or NULL if its names are not wanted. */
    Random *random;   /* If this is not NULL, it picks sizes to broadcast. */
} Terms;

/* This is an OpdockSizeStep, whose context is the terms. */
int64_t terms_record(void *context, int32_t operation, int64_t a, int64_t b, int64_t c);

/* Returns 0 if there is no room. */
int term_add(Terms *terms, Term term);
int term_number(Terms *terms, int64_t number);
int term_join(Terms *terms, int32_t operation, int left, int right);

/* Returns the variable for a size of an input, which is new if the rule has not used that size. */
int term_of_size(Terms *terms, int input, int axis);

/* Says whether it is a variable that nothing defines. */
bool term_is_free(const Terms *terms, int term);

/* Says whether `part` occurs in the term, or with 0 whether a name does. */
bool term_has(const Terms *terms, int term, int part);

/* Says whether some requirement has both variables. */
bool terms_are_related(const Terms *terms, int a, int b);

int64_t term_value(const Terms *terms, int term);

/* Spells the term as a sample's size, whose numbered names start with `prefix`. A part that the
 * grammar of samples cannot say becomes its present value. */
Phrase term_text(const Terms *terms, int term, const char *prefix);

/* Works out an arithmetic step. What overflows, or divides by zero, is of no use but harmless. */
int64_t size_arithmetic(int32_t operation, int64_t a, int64_t b);

/* Returns the bound of an OPDOCK_STEP_BOUND step with OPDOCK_BOUND_REAL. */
static inline double real_of_bits(int64_t bits) {
    double real = 0;
    memcpy(&real, &bits, sizeof real);
    return real;
}
