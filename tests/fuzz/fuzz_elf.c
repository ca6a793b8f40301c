/* A plugin's file, as the host checks it before dlopen() and as the checker reads it. Nothing is
 * loaded. The host may accept a file only if all that the loader would map lies within it. */
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check/checks/checks.h"
#include "src/load/library.h"
#include "target.h"

/* Where the last segment ends, in arithmetic that cannot overflow. */
static __uint128_t mapped_bytes(const uint8_t *data, size_t size) {
    Elf64_Ehdr header;
    EXPECT(size >= sizeof header);
    memcpy(&header, data, sizeof header);
    EXPECT(header.e_type == ET_DYN && header.e_ident[EI_CLASS] == ELFCLASS64);
    __uint128_t mapped = sizeof header;
    for (size_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        EXPECT(header.e_phoff + ((__uint128_t)i + 1) * sizeof segment <= size);
        memcpy(&segment, data + header.e_phoff + i * sizeof segment, sizeof segment);
        const __uint128_t end = (__uint128_t)segment.p_offset + segment.p_filesz;
        mapped = segment.p_type == PT_LOAD && end > mapped ? end : mapped;
    }
    return mapped;
}

static void check_as_host(int file, const uint8_t *data, size_t size) {
    OpdockError error = {0};
    if (library_check_file(file, &error) != OPDOCK_OK) {
        EXPECT(error.code == OPDOCK_BAD_PLUGIN && *error.message);
        return;
    }
    const __uint128_t mapped = mapped_bytes(data, size);
    EXPECT(mapped <= size && ftruncate(file, (off_t)mapped - 1) == 0);
    EXPECT(library_check_file(file, &error) != OPDOCK_OK && strstr(error.message, "truncated"));
}

static void check_as_checker(int file, const uint8_t *data, size_t size) {
    static Journal journal;
    journal.num_findings = 0;
    const Linking linking = check_linking(&journal, file);
    EXPECT(!*linking.glibc || memmem(data, size, linking.glibc, strlen(linking.glibc)));
    EXPECT(journal.num_findings <= JOURNAL_MAX_FINDINGS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const int file = memfd_create("plugin", 0);
    EXPECT(file >= 0 && write(file, data, size) == (ssize_t)size);
    check_as_checker(file, data, size);
    check_as_host(file, data, size);
    EXPECT(close(file) == 0);
    return 0;
}
