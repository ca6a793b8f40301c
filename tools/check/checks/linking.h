/* The checker reads what a plugin's file exports and links, without loading it. */
#pragma once

#include "check/job/journal.h"

typedef struct Linking {
    bool is_adapted; /* The file has no opdock_plugin, so the host loads it through an adapter. */
    char glibc[32];  /* This is the newest version that it needs, if any. */
} Linking;

/* If the file cannot be read, this leaves it to the host to say what is wrong. */
Linking check_linking(Journal *journal, int file);
