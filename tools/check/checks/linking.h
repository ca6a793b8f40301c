/* Reads what a plugin's file exports and links, without loading it. */
#ifndef OPDOCK_CHECK_LINKING_H
#define OPDOCK_CHECK_LINKING_H

#include "file.h"

/* Sets `is_adapted` and `glibc`. What is wrong with a file that cannot be read is left for the host
 * to say. */
void check_linking(int file, Survey *survey);

#endif
