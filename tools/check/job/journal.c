#include "journal.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "jobs.h"

Journal *journal;

void set_text(char *text, size_t room, const char *format, ...) {
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, room, format, args);
    va_end(args);
}

void journal_stage(Check blame, const char *format, ...) {
    va_list args;
    va_start(args, format);
    (void)vsnprintf(journal->circumstance, sizeof journal->circumstance, format, args);
    va_end(args);
    journal->blame = blame;
}

void journal_plain_stage(void) {
    journal_stage(CHECK_CRASH, "%s", "");
}

Finding *report(Check check, const char *format, ...) {
    int place = journal->num_findings++;
    if (place >= JOURNAL_MAX_FINDINGS) {
        journal->num_findings = JOURNAL_MAX_FINDINGS;
        place = JOURNAL_MAX_FINDINGS - 1;
    }
    Finding *finding = &journal->findings[place];
    *finding = (Finding){.check = check};
    va_list args;
    va_start(args, format);
    (void)vsnprintf(finding->message, sizeof finding->message, format, args);
    va_end(args);
    if (*journal->circumstance) {
        ADD_TEXT(finding->message, " (%s)", journal->circumstance);
    }
    journal->has_fault |= checks[check].severity != WARNING;
    return finding;
}

Finding *report_death(Check check, const char *what) {
    const char *hook = journal->hook;
    const bool keeps_check = journal->blame == CHECK_CRASH || check == CHECK_HANG;
    journal->has_ended = journal->has_died = true;
    return report(keeps_check ? check : journal->blame, "%s %s",
                  hook ? hook : "outside the plugin's hooks, the process", what);
}

void give_up(const char *why) {
    report(CHECK_UNCHECKED, "the checker cannot go on: %s", why);
    job_end();
}
