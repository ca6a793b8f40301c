#include <dlfcn.h>
#include <elf.h>
#include <fenv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

#define FIXTURE(name) BUILD_FOLDER "/tests/host/fixture_" name ".so"
#define FOLDER BUILD_FOLDER "/tests/host/loading"
#define COPY FOLDER "/mine.so"

static char bytes[1 << 20];

static size_t read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    assert_true(feof(file));
    (void)fclose(file);
    return size;
}

/* As a linker does: a new file in place of the old. */
static void replace_copy(size_t size) {
    (void)mkdir(FOLDER, 0777);
    (void)unlink(COPY);
    FILE *file = fopen(COPY, "wb");
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

static OpdockStatus try_load(const char *name) {
    OpdockPlugin *plugin = NULL;
    const OpdockStatus status = opdock_plugin_load(host, name, &plugin, &error);
    assert_true(!plugin == (status != OPDOCK_OK));
    opdock_plugin_release(plugin);
    return status;
}

static OpdockBinding *load_and_bind(const char *name) {
    OpdockPlugin *plugin = NULL;
    OpdockBinding *binding = NULL;
    OK(opdock_plugin_load(host, name, &plugin, &error));
    OK(opdock_bind(plugin, "version", NULL, 0, &binding, &error));
    opdock_plugin_release(plugin);
    return binding;
}

static int version_of(OpdockBinding *binding) {
    return (int)opdock_value(VIEW(result(call_with(binding, 0, (OpdockTensor *[]){NULL}))), 0);
}

static bool is_loaded(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    return library && dlclose(library) == 0;
}

static void refusals_name_the_file_and_the_cause(void **state) {
    FAILS(try_load("./nowhere.so"), OPDOCK_NOT_FOUND, "./nowhere.so: No such file");
    FAILS(try_load("nowhere"), OPDOCK_NOT_FOUND, "host/opdock/plugins; add its folder");
    FAILS(try_load("/dev/null"), OPDOCK_INVALID, "not a regular file");
    FAILS(try_load(BUILD_FOLDER "/build.ninja"), OPDOCK_BAD_PLUGIN, "no ELF file");
    FAILS(try_load(BUILD_FOLDER "/host/libopdock.so"), OPDOCK_BAD_PLUGIN,
          "not export opdock_plugin");
    FAILS(try_load(FIXTURE("major")), OPDOCK_UNSUPPORTED,
          "fixture_major.so: it needs ABI 2.0, and this host has ABI 1.");
    FAILS(try_load(FIXTURE("minor")), OPDOCK_UNSUPPORTED, "it needs ABI 1.99");
    FAILS(try_load(FIXTURE("refusing")), OPDOCK_UNSUPPORTED, "it needs a licence");
    FAILS(try_load(FIXTURE("unresolved")), OPDOCK_BAD_PLUGIN, "omp_get_thread_num; that is OpenMP");
    assert_false(is_loaded(FIXTURE("major")) || is_loaded(FIXTURE("refusing")));
    OK(try_load(FIXTURE("one")));
}

static void a_file_cut_anywhere_is_refused(void **state) {
    const size_t size = read_file(FIXTURE("one"));
    for (size_t cut = 4; cut < size; cut += 1 + cut / 8) {
        replace_copy(cut);
        FAILS(try_load(COPY), OPDOCK_BAD_PLUGIN, "truncated");
    }
    replace_copy(size - 1);
    FAILS(try_load(COPY), OPDOCK_BAD_PLUGIN, "truncated");
    replace_copy(0);
    FAILS(try_load(COPY), OPDOCK_BAD_PLUGIN, "it is empty");
}

static void a_foreign_file_is_refused(void **state) {
    const size_t size = read_file(FIXTURE("one"));
    bytes[offsetof(Elf64_Ehdr, e_type)] = ET_REL;
    replace_copy(size);
    FAILS(try_load(COPY), OPDOCK_BAD_PLUGIN, "link with -shared");
    bytes[offsetof(Elf64_Ehdr, e_machine)] = EM_PPC64;
    replace_copy(size);
    FAILS(try_load(COPY), OPDOCK_BAD_PLUGIN,
          "built for another architecture, and this host runs on");
    bytes[EI_CLASS] = ELFCLASS32;
    replace_copy(size);
    FAILS(try_load(COPY), OPDOCK_BAD_PLUGIN, "32-bit");
}

static OpdockCause cause_of_refusal(const char *name) {
    assert_int_not_equal(try_load(name), OPDOCK_OK);
    return opdock_error_cause(&error, NULL);
}

static OpdockCause cause_for_copy(size_t size) {
    replace_copy(size);
    return cause_of_refusal(COPY);
}

/* Changes the first `old` in a sound plugin to `new`, which is as long. */
static OpdockCause cause_after_replacing(const char *old, const char *new) {
    const size_t size = read_file(FIXTURE("one"));
    char *place = memmem(bytes, size, old, strlen(old));
    assert_non_null(place);
    memcpy(place, new, strlen(old));
    return cause_for_copy(size);
}

static void a_program_can_read_why_a_file_is_refused(void **state) {
    assert_int_equal(cause_of_refusal(BUILD_FOLDER "/build.ninja"), OPDOCK_CAUSE_NOT_A_PLUGIN);
    assert_int_equal(cause_of_refusal(BUILD_FOLDER "/host/libopdock.so"),
                     OPDOCK_CAUSE_NOT_A_PLUGIN);
    assert_int_equal(cause_of_refusal(FIXTURE("minor")), OPDOCK_CAUSE_ABI_VERSION);
    assert_int_equal(cause_of_refusal(FIXTURE("refusing")), OPDOCK_CAUSE_ABI_VERSION);
    assert_int_equal(cause_of_refusal(FIXTURE("unresolved")), OPDOCK_CAUSE_UNRESOLVED_SYMBOL);
    assert_int_equal(cause_of_refusal("./it is truncated.so"), OPDOCK_CAUSE_NONE);
    assert_int_equal(cause_after_replacing("libm.so", "libX.so"), OPDOCK_CAUSE_MISSING_LIBRARY);
    assert_int_equal(cause_after_replacing("GLIBC_2", "GLIBC_9"), OPDOCK_CAUSE_GLIBC);

    const size_t size = read_file(FIXTURE("one"));
    assert_int_equal(cause_for_copy(size / 2), OPDOCK_CAUSE_TRUNCATED);
    bytes[offsetof(Elf64_Ehdr, e_type)] = ET_REL;
    assert_int_equal(cause_for_copy(size), OPDOCK_CAUSE_NOT_A_PLUGIN);
    bytes[offsetof(Elf64_Ehdr, e_machine)] = EM_PPC64;
    assert_int_equal(cause_for_copy(size), OPDOCK_CAUSE_ARCHITECTURE);
}

static void a_rebuilt_file_loads_afresh_beside_the_old(void **state) {
    OpdockBinding *bindings[6];
    for (size_t i = 0; i < COUNT_OF(bindings); i++) {
        replace_copy(read_file(i % 2 ? FIXTURE("two") : FIXTURE("one")));
        bindings[i] = load_and_bind(COPY);
        if (i == 3) { /* the plain spelling of the path is free again */
            opdock_binding_release(bindings[0]);
        }
    }
    for (size_t i = 1; i < COUNT_OF(bindings); i++) {
        assert_int_equal(version_of(bindings[i]), 1 + i % 2);
        opdock_binding_release(bindings[i]);
    }
}

static void unloading_waits_for_the_last_binding_and_results_outlive_all(void **state) {
    OpdockBinding *binding = load_and_bind(FIXTURE("two"));
    opdock_host_release(host);
    host = NULL;
    assert_true(is_loaded(FIXTURE("two")));
    const OpdockTensor *output = result(call_with(binding, 0, (OpdockTensor *[]){NULL}));
    opdock_binding_release(binding);
    assert_false(is_loaded(FIXTURE("two")));
    assert_true(opdock_value(VIEW(output), 0) == 2);
}

static void loading_keeps_the_floating_point_mode(void **state) {
    OK(try_load(FIXTURE("one")));
    assert_int_equal(fegetround(), FE_TONEAREST);
}

static void names_are_sought_in_the_path_and_never_the_current_folder(void **state) {
    replace_copy(read_file(FIXTURE("one")));
    assert_int_equal(chdir(FOLDER), 0);
    const char *const paths[] = {"", ":", "/nowhere::", "/nowhere:" FOLDER};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        opdock_host_release(host);
        assert_int_equal(setenv("OPDOCK_PLUGIN_PATH", paths[i], 1), 0);
        OK(opdock_host_create(NULL, &host, &error));
        FAILS(try_load("mine"), i == 3 ? OPDOCK_OK : OPDOCK_NOT_FOUND, "no plugin 'mine'");
        OK(try_load("mine.so"));
        OK(try_load("sparse"));
    }
    assert_int_equal(unsetenv("OPDOCK_PLUGIN_PATH"), 0);
}

static void bad_settings_are_refused_by_name(void **state) {
    static const char *const cases[][2] = {{"OPDOCK_NUM_THREADS", "0"},
                                           {"OPDOCK_NUM_THREADS", "2x"},
                                           {"OPDOCK_NUM_THREADS", "1025"},
                                           {"OPDOCK_ISA", "sse"}};
    OpdockHost *other = NULL;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(setenv(cases[i][0], cases[i][1], 1), 0);
        FAILS(opdock_host_create(NULL, &other, &error), OPDOCK_INVALID, cases[i][0]);
        assert_int_equal(unsetenv(cases[i][0]), 0);
    }
    assert_null(other);
}

static void an_unknown_operator_gets_a_suggestion(void **state) {
    OpdockBinding *binding = NULL;
    FAILS(opdock_bind(load_example("gemm"), "Gem", NULL, 0, &binding, &error), OPDOCK_NOT_FOUND,
          "plugin 'gemm' has no operator 'Gem'; did you mean 'gemm'?");
    FAILS(opdock_bind(load_example("gemm"), "convolve", NULL, 0, &binding, &error),
          OPDOCK_NOT_FOUND, "it has gemm, gemm_stateful");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(refusals_name_the_file_and_the_cause),
        TEST(a_file_cut_anywhere_is_refused),
        TEST(a_foreign_file_is_refused),
        TEST(a_program_can_read_why_a_file_is_refused),
        TEST(a_rebuilt_file_loads_afresh_beside_the_old),
        TEST(unloading_waits_for_the_last_binding_and_results_outlive_all),
        TEST(loading_keeps_the_floating_point_mode),
        TEST(names_are_sought_in_the_path_and_never_the_current_folder),
        TEST(bad_settings_are_refused_by_name),
        TEST(an_unknown_operator_gets_a_suggestion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
