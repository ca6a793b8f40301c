// Every call into an extension library's code goes through its Library.
#pragma once

#include <mutex>

#include "exports.h"
#include "random_states.h"

// This unwinds to opdock_guarded(), through the library's frames if need be, after a failure.
struct Failed : std::exception {};

// Fails the call with a printf format, and unwinds.
#define FAIL(res, ...) ((void)opdock_fail(res, __VA_ARGS__), throw Failed())

// Unwinds if one of the host's services has failed.
inline void require(bool succeeded) {
    if (!succeeded) {
        throw Failed();
    }
}

class Library {
  public:
    // Binds the exports and runs initialize().
    Library(void *opened, int library_version, OpResource *res);

    // Runs `body`, which calls the library's `hook` and returns what that did. If it fails or
    // throws, so does the call: with `code`, and with what the library had to say.
    template <typename Body>
    void run(OpResource *res, const char *hook, OpdockStatus code, const Body &body) const {
        const int first_message = count_messages();
        try {
            if (body()) {
                return;
            }
        } catch (...) {
            report_exception(res, hook, code);
        }
        report_failure(res, hook, code, first_message);
    }

    void *const handle;
    const int version;
    Exports exports = {};
    // Every hook holds this. It guards the library's list of messages, and the fields below.
    std::mutex lock;
    RandomStates random_states;
    size_t calls = 0;

  private:
    void bind_exports(OpResource *res);
    int count_messages() const;
    [[noreturn]] void report_failure(OpResource *res, const char *hook, OpdockStatus code,
                                     int first_message) const;
    [[noreturn]] static void report_exception(OpResource *res, const char *hook, OpdockStatus code);
};
