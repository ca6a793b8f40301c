/* The services that every hook is given. */
#pragma once

#include <opdock/abi.h>

extern const OpResource service_table;
