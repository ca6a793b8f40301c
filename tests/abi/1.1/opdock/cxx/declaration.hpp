/* Reads, at compile time, what a declaration says about the types of a function's parameters. The
 * host judges the rest when it loads the plugin. This is a part of <opdock/plugin.hpp>. */
#ifndef OPDOCK_CXX_DECLARATION_HPP
#define OPDOCK_CXX_DECLARATION_HPP

#include <string_view>

#include <opdock/cxx/faults.hpp>
#include <opdock/cxx/views.hpp>

namespace opdock::detail {

constexpr unsigned storage_bit(OpdockStorage storage) {
    return 1U << storage;
}

constexpr unsigned dense_only = storage_bit(OPDOCK_DENSE);
constexpr unsigned csr_or_csc = storage_bit(OPDOCK_CSR) | storage_bit(OPDOCK_CSC);
constexpr unsigned all_storages = dense_only | csr_or_csc | storage_bit(OPDOCK_ROW_SPARSE);

/* This is a tensor or an attribute. */
struct Item {
    std::string_view name;
    int place = 0;          /* among the inputs, the attributes or the outputs */
    uint32_t attribute = 0; /* an OPDOCK_ATTR_ type, or 0 for a tensor */
    std::string_view choices;
    unsigned storages = dense_only;
    unsigned dtypes = 0; /* empty for T, and for a graph */
    int rank = any_rank;
    uint32_t flags = 0; /* OPDOCK_ARG_ flags; an attribute may be OPDOCK_ARG_OPTIONAL too */
    bool output = false;
    bool strided = false;
    bool unsized = false; /* The kernel decides one of its sizes. */

    constexpr bool is(uint32_t flag) const {
        return (flags & flag) != 0;
    }
};

struct Declaration {
    static constexpr int room = 3 * OPDOCK_MAX_ARGS;
    Item items[room];
    int count = 0;
    unsigned dtypes = 0; /* of T */
    bool random = false;
    Fault fault = Fault::none;
    std::string_view found; /* the text at that fault */
};

constexpr bool is_in_word(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

constexpr bool is_among(char c, const char *characters) {
    while (*characters && *characters != c) {
        characters++;
    }
    return *characters != 0;
}

/* This walks a text by tokens, each of which is a word, a quotation or one other character. */
class Tokens {
  public:
    constexpr explicit Tokens(std::string_view text) : text_(text) {
        next();
    }

    constexpr std::string_view peek() const {
        return {text_.data() + begin_, end_ - begin_};
    }

    constexpr std::string_view rest() const {
        return {text_.data() + begin_, text_.size() - begin_};
    }

    constexpr bool done() const {
        return begin_ == text_.size();
    }

    constexpr bool at(const char *characters) const {
        return !done() && is_among(text_[begin_], characters);
    }

    constexpr bool at_word() const {
        return !done() && is_in_word(text_[begin_]);
    }

    constexpr std::string_view next() {
        const std::string_view token = peek();
        for (begin_ = end_; at(" \t\r\n");) {
            begin_++;
        }
        end_ = begin_ + !done();
        while (at_word() && end_ < text_.size() && is_in_word(text_[end_])) {
            end_++;
        }
        for (size_t close = end_; at("`'\"") && close < text_.size(); close++) {
            if (text_[close] == text_[begin_]) {
                end_ = close + 1;
                break;
            }
        }
        return token;
    }

    constexpr bool take(std::string_view token) {
        return peek() == token && (next(), true);
    }

    /* Passes a token, or all that it brackets. An interval's two brackets need not match. */
    constexpr bool skip() {
        int depth = 0;
        do {
            depth += at("([{") - at(")]}");
            next();
        } while (depth > 0 && !done());
        return depth == 0;
    }

  private:
    std::string_view text_;
    size_t begin_ = 0;
    size_t end_ = 0;
};

class Reader {
  public:
    constexpr explicit Reader(std::string_view text) : tokens_(text) {}

    constexpr Declaration read() {
        name();
        punctuation("(");
        if (!tokens_.at(")")) {
            items(false);
        }
        punctuation(")");
        doc();
        punctuation("-");
        punctuation(">");
        if (!tokens_.done() && !tokens_.at(";")) {
            items(true);
        }
        while (tokens_.take(";")) {
            clause();
        }
        expect(tokens_.done(), Fault::needs_end);
        expect(!uses_t_ || result_.dtypes != 0, Fault::needs_dtypes);
        return result_;
    }

  private:
    /* The first fault stands, and ends the text. */
    constexpr void expect(bool holds, Fault fault) {
        if (!holds && result_.fault == Fault::none) {
            result_.fault = fault;
            result_.found = tokens_.rest().substr(0, 16);
            tokens_ = Tokens("");
        }
    }

    constexpr void punctuation(std::string_view token) {
        expect(tokens_.take(token), Fault::punctuation);
    }

    constexpr std::string_view name() {
        expect(tokens_.at_word(), Fault::needs_name);
        return tokens_.next();
    }

    constexpr void skip() {
        Tokens after = tokens_;
        expect(after.skip(), Fault::unclosed);
        tokens_.skip();
    }

    constexpr void doc() {
        if (tokens_.at("`")) {
            expect(tokens_.peek().size() > 1, Fault::unclosed);
            tokens_.next();
        }
    }

    constexpr void items(bool output) {
        int tensors = 0, attributes = 0;
        do {
            Item item;
            item.output = output;
            item.name = name();
            punctuation(":");
            if (!output && attribute(item)) {
                item.place = attributes++;
            } else {
                tensor(item);
                item.place = tensors++;
            }
            doc();
            expect(item.place < OPDOCK_MAX_ARGS, Fault::too_many);
            if (result_.fault == Fault::none) {
                result_.items[result_.count++] = item;
            }
        } while (tokens_.take(","));
    }

    /* A bool with a shape, or among other dtypes, is a tensor. */
    constexpr bool at_bool_attribute() const {
        Tokens after = tokens_;
        return after.take("bool") && !after.at("[|") && after.peek() != "like";
    }

    constexpr bool attribute(Item &item) {
        item.attribute = at_bool_attribute()          ? OPDOCK_ATTR_BOOL
                         : tokens_.peek() == "int"    ? OPDOCK_ATTR_INT
                         : tokens_.peek() == "float"  ? OPDOCK_ATTR_FLOAT
                         : tokens_.peek() == "string" ? OPDOCK_ATTR_STRING
                         : tokens_.peek() == "ints"   ? OPDOCK_ATTR_INT_LIST
                         : tokens_.at("{")            ? OPDOCK_ATTR_CHOICE
                                                      : 0;
        if (!item.attribute) {
            return false;
        }
        if (item.attribute == OPDOCK_ATTR_CHOICE) {
            item.choices = tokens_.rest();
        }
        skip();
        interval();
        if (tokens_.take("=")) {
            while (!tokens_.done() && !tokens_.at(",)`")) {
                skip();
            }
        } else if (tokens_.take("optional")) {
            item.flags = OPDOCK_ARG_OPTIONAL;
        }
        return true;
    }

    constexpr void interval() {
        if (tokens_.take("in")) {
            skip();
        }
    }

    constexpr void tensor(Item &item) {
        if (tokens_.take("graph")) {
            item.flags = OPDOCK_ARG_GRAPH;
            item.storages = csr_or_csc;
        } else {
            item.storages = storages();
            const bool is_t = tokens_.take("T");
            uses_t_ = uses_t_ || is_t;
            item.dtypes = is_t ? 0 : tokens_.take("any") ? all_dtypes : dtypes();
        }
        item.rank = argument(item);
        interval();
        while (mark(item)) {
        }
    }

    constexpr unsigned storage() {
        return tokens_.take("dense") || tokens_.take("default") ? dense_only
               : tokens_.take("row_sparse")                     ? storage_bit(OPDOCK_ROW_SPARSE)
               : tokens_.take("csr")                            ? storage_bit(OPDOCK_CSR)
               : tokens_.take("csc")                            ? storage_bit(OPDOCK_CSC)
                                                                : 0;
    }

    constexpr unsigned storages() {
        Tokens after = tokens_;
        if (after.take("any") && after.at_word() && after.peek() != "like") {
            tokens_ = after;
            return all_storages;
        }
        unsigned set = storage();
        while (set && tokens_.take("|")) {
            set |= storage();
        }
        return set ? set : dense_only;
    }

    constexpr unsigned dtypes() {
        unsigned set = 0;
        do {
            unsigned bit = 0, next = 1;
            for (const DTypeName &dtype : dtype_names) {
                bit |= tokens_.peek() == dtype.name ? next : 0;
                next *= 2;
            }
            expect(bit != 0, Fault::needs_dtype);
            tokens_.next();
            set |= bit;
        } while (tokens_.take("|"));
        return set;
    }

    constexpr bool mark(Item &item) {
        const uint32_t flags = tokens_.take("grad") ? OPDOCK_ARG_DIFFERENTIABLE
                               : tokens_.take("sparse_grad")
                                   ? OPDOCK_ARG_DIFFERENTIABLE | OPDOCK_ARG_ROW_SPARSE_GRAD
                               : tokens_.take("optional") ? OPDOCK_ARG_OPTIONAL
                               : tokens_.take("mutated")  ? OPDOCK_ARG_MUTATED
                               : tokens_.take("unread")   ? OPDOCK_ARG_UNREAD
                               : tokens_.take("saved")    ? OPDOCK_ARG_SAVED
                                                          : 0;
        item.flags |= flags;
        return flags || (tokens_.take("strided") && (item.strided = true));
    }

    /* Returns the rank that every case of a shape has, if there is one. */
    constexpr int argument(Item &item) {
        expect(tokens_.at("[") || tokens_.peek() == "like", Fault::needs_shape);
        const bool has_axes = tokens_.at("[");
        int rank = has_axes ? axes(item) : any_rank;
        if (tokens_.take("like")) {
            const std::string_view other = name();
            for (int i = 0; i < result_.count && !has_axes; i++) {
                rank = result_.items[i].name == other ? result_.items[i].rank : rank;
            }
        }
        if (tokens_.at("{")) {
            skip();
        }
        if (tokens_.take("if")) {
            while (!tokens_.done() && !tokens_.take("else")) {
                tokens_.next();
            }
            return argument(item) == rank ? rank : any_rank;
        }
        return rank;
    }

    constexpr int axes(Item &item) {
        Tokens inside = tokens_;
        skip();
        int rank = 0;
        bool varies = false;
        for (inside.next(); !inside.done() && !inside.at("]"); inside.take(",")) {
            rank++;
            inside.take("~");
            varies = varies || inside.at(".*");
            for (std::string_view word; !inside.done() && !inside.at(",]"); inside.skip()) {
                const bool named = !word.empty() && word != "else";
                varies = varies || (inside.at("?") && named);
                item.unsized = item.unsized || (inside.at("?") && !named) || inside.at("<") ||
                               is_decided(inside.peek());
                if (inside.at("<") && named && decided_count_ < Declaration::room) {
                    decided_[decided_count_++] = word;
                }
                word = inside.at_word() ? inside.peek() : "";
            }
        }
        return varies ? any_rank : rank;
    }

    constexpr bool is_decided(std::string_view size) const {
        bool found = false;
        for (int i = 0; i < decided_count_; i++) {
            found = found || decided_[i] == size;
        }
        return found;
    }

    constexpr void clause() {
        if (tokens_.take("random") && (tokens_.done() || tokens_.at(";"))) {
            result_.random = true;
        }
        if (tokens_.take("T") && tokens_.take(":")) {
            result_.dtypes = dtypes();
            return;
        }
        while (!tokens_.done() && !tokens_.at(";")) {
            tokens_.next();
        }
    }

    Tokens tokens_;
    Declaration result_;
    bool uses_t_ = false;
    std::string_view decided_[Declaration::room]; /* the names of sizes that the kernel decides */
    int decided_count_ = 0;
};

} // namespace opdock::detail

#endif
