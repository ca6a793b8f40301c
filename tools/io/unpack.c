#include "unpack.h"

#include <archive_entry.h>

static OpdockStatus damaged(const char *cause, OpdockError *error) {
    cause = cause ? cause : "it ends early";
    return io_malformed(error, "the archive is damaged or cut short (%s)",
                        io_excerpt(cause, strcspn(cause, "\n")).text);
}

static OpdockStatus archive_failure(Unpacker *unpacker, OpdockError *error) {
    if (unpacker->failure.code != OPDOCK_OK) {
        *error = unpacker->failure;
        return error->code;
    }
    /* libarchive blames some failed allocations on the file, so errno has a say. */
    return errno == ENOMEM || archive_errno(unpacker->archive) == ENOMEM
               ? io_no_memory(error)
               : damaged(archive_error_string(unpacker->archive), error);
}

static OpdockStatus count_unpacked(Unpacker *unpacker, size_t bytes, OpdockError *error) {
    unpacker->unpacked_bytes += (int64_t)bytes;
    if ((unpacker->unpacked_bytes - UNPACK_ALLOWANCE) / UNPACK_RATIO > *unpacker->file_bytes) {
        return io_malformed(error,
                            "the archive inflates beyond the limit of %d MiB plus %d times its "
                            "size; if you trust it, unpack it or save it without compression",
                            (int)(UNPACK_ALLOWANCE >> 20), UNPACK_RATIO);
    }
    return OPDOCK_OK;
}

/* zlib does this, since libarchive ignores gzip's checksum. */
static OpdockStatus pull_gzip(void *source, char *into, size_t room, size_t *got,
                              OpdockError *error) {
    Unpacker *unpacker = source;
    Stream *packed = unpacker->packed;
    z_stream *gzip = &unpacker->gzip;
    gzip->next_out = (Bytef *)into;
    gzip->avail_out = (uInt)room;
    while (gzip->avail_out == room) {
        OPDOCK_TRY(stream_fill(packed, 1, error));
        if (stream_available(packed) == 0) {
            return unpacker->gzip_is_whole ? OPDOCK_OK : damaged(NULL, error);
        }
        if (unpacker->gzip_is_whole && *packed->next == 0) { /* Zeros pad the end, as for a tape. */
            packed->next++;
            continue;
        }
        gzip->next_in = (Bytef *)packed->next;
        gzip->avail_in = (uInt)stream_available(packed);
        const int result = inflate(gzip, Z_NO_FLUSH);
        packed->next = (char *)gzip->next_in;
        if (result != Z_OK && result != Z_STREAM_END) {
            return result == Z_MEM_ERROR ? io_no_memory(error) : damaged(gzip->msg, error);
        }
        unpacker->gzip_is_whole = result == Z_STREAM_END;
        if (unpacker->gzip_is_whole) {
            inflateReset(gzip); /* Another part may follow, as from bgzip or cat. */
        }
    }
    *got = room - gzip->avail_out;
    return count_unpacked(unpacker, *got, error);
}

static OpdockStatus pull_member(void *source, char *into, size_t room, size_t *got,
                                OpdockError *error) {
    Unpacker *unpacker = source;
    const la_ssize_t result = archive_read_data(unpacker->archive, into, room);
    if (result < 0) {
        return archive_failure(unpacker, error);
    }
    *got = (size_t)result;
    return count_unpacked(unpacker, *got, error);
}

static la_ssize_t feed_archive(struct archive *archive, void *source, const void **block) {
    Unpacker *unpacker = source;
    Stream *packed = unpacker->packed;
    if (stream_fill(packed, 1, &unpacker->failure) != OPDOCK_OK) {
        return ARCHIVE_FATAL;
    }
    const size_t size = stream_available(packed);
    *block = packed->next;
    packed->next = packed->end;
    return (la_ssize_t)size;
}

static OpdockStatus open_archive(Unpacker *unpacker, Packing packing, OpdockError *error) {
    errno = 0;
    struct archive *archive = unpacker->archive = archive_read_new();
    if (!archive) {
        return io_no_memory(error);
    }
    /* Only one layer is unpacked, since further layers would go uncounted. */
    if (packing == PACKING_BZIP2) {
        archive_read_append_filter(archive, ARCHIVE_FILTER_BZIP2);
    }
    int (*support)(struct archive *) = packing == PACKING_BZIP2 ? archive_read_support_format_raw
                                       : packing == PACKING_TAR
                                           ? archive_read_support_format_tar
                                           : archive_read_support_format_zip_streamable;
    /* archive_read_open() would carry on, and crash, if setting the callback's data failed. */
    struct archive_entry *only = NULL;
    if (support(archive) != ARCHIVE_OK ||
        archive_read_set_read_callback(archive, feed_archive) != ARCHIVE_OK ||
        archive_read_set_callback_data(archive, unpacker) != ARCHIVE_OK ||
        archive_read_open1(archive) != ARCHIVE_OK ||
        (packing == PACKING_BZIP2 && archive_read_next_header(archive, &only) != ARCHIVE_OK)) {
        return archive_failure(unpacker, error);
    }
    return OPDOCK_OK;
}

OpdockStatus unpacker_open(Unpacker *unpacker, Packing packing, Stream *packed,
                           const int64_t *file_bytes, OpdockError *error) {
    *unpacker = (Unpacker){.packed = packed, .file_bytes = file_bytes};
    if (packing != PACKING_GZIP) {
        OPDOCK_TRY(open_archive(unpacker, packing, error));
        return stream_open(&unpacker->stream, pull_member, unpacker, error);
    }
    const int gzip_only = 16;
    if (inflateInit2(&unpacker->gzip, gzip_only + MAX_WBITS) != Z_OK) {
        return io_no_memory(error);
    }
    return stream_open(&unpacker->stream, pull_gzip, unpacker, error);
}

void unpacker_close(Unpacker *unpacker) {
    stream_close(&unpacker->stream);
    archive_read_free(unpacker->archive);
    inflateEnd(&unpacker->gzip);
}

OpdockStatus unpacker_next_member(Unpacker *unpacker, const char **name, OpdockError *error) {
    Stream *member = &unpacker->stream;
    for (*name = NULL; !*name;) {
        /* Left to libarchive, the rest of a member would be inflated without being counted. */
        if (archive_file_count(unpacker->archive) > 0) {
            OPDOCK_TRY(stream_drain(member, error));
        }
        struct archive_entry *entry = NULL;
        const int result = archive_read_next_header(unpacker->archive, &entry);
        if (result == ARCHIVE_EOF) {
            return OPDOCK_OK;
        }
        if (result != ARCHIVE_OK && result != ARCHIVE_WARN) { /* It warns of non-ASCII names. */
            return archive_failure(unpacker, error);
        }
        member->next = member->end;
        member->ended = false;
        *name = archive_entry_filetype(entry) == AE_IFREG ? archive_entry_pathname(entry) : NULL;
    }
    return OPDOCK_OK;
}
