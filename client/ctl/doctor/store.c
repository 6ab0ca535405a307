/* Checks that the weights are whole and will outlive a restart, and that no limit is near. */
#include "client/ctl/doctor/checks.h"
#include "client/ctl/terminal.h"

enum {
    DAMAGED_EXAMPLES = 5
};

static void explain_loss(const struct check *check, const json_t *status)
{
    const char *obstacle = text_field(status, "keeping_obstacle", "no_manager");
    if (strcmp(obstacle, "no_manager") == 0) {
        finding_add(check, VERDICT_NOTE,
                    "no service manager keeps the weights, so a crash or a restart loses them");
        finding_advise(
            check,
            "Run the daemon under systemd: `systemctl enable --now amxgemmd@%s.socket`. "
            "A unit of your own needs Type=notify and FileDescriptorStoreMax=. Or give it "
            "--state-dir.",
            name_nodes(status).instance);
    } else if (strcmp(obstacle, "no_answer") == 0) {
        finding_add(check, VERDICT_PROBLEM,
                    "the service manager has not read the daemon's messages, so weights may not be "
                    "kept");
        finding_advise(check, "Ask again in a moment. If nothing listens on the daemon's "
                              "$NOTIFY_SOCKET, unset that.");
    } else {
        finding_add(check, VERDICT_PROBLEM, "%s",
                    strcmp(obstacle, "store_full") == 0
                        ? "the descriptor store is full, so a crash or a restart loses some weights"
                        : "the service manager stores no descriptors, so a crash or a restart "
                          "loses the weights");
        finding_advise(check, "Give the unit `FileDescriptorStoreMax=65536` and "
                              "`NotifyAccess=main`, restart it, and load the weights again.");
    }
}

void diagnose_keeping(const struct check *check, const struct symptoms *symptoms)
{
    const json_t *status = symptoms->status;
    if (flag_field(status, "keeping"))
        finding_add(check, VERDICT_OK, "named weights are kept; this run took over %lld",
                    number_field(status, "kept_weights"));
    else if (text_field(status, "state_dir", NULL))
        finding_add(check, VERDICT_OK, "named weights and models are kept in the state folder");
    else
        explain_loss(check, status);

    json_int_t foreign = number_field(status, "foreign_weights");
    if (foreign > 0) {
        finding_add(
            check, VERDICT_PROBLEM,
            "%lld kept weight%s in another version's format cannot be served, but still %s memory",
            foreign, plural(foreign), foreign == 1 ? "takes" : "take");
        finding_advise(check,
                       "Go back to that version. Or release all kept weights, and load them again: "
                       "`systemctl stop amxgemmd@%s.service`",
                       name_nodes(status).instance);
    }
}

void diagnose_state_folder(const struct check *check, const struct symptoms *symptoms)
{
    const json_t *status = symptoms->status;
    const char *folder = text_field(status, "state_dir", NULL);
    const json_int_t errors = number_field(status, "state_errors");
    const json_int_t unsaved = number_field(status, "unsaved_weights");
    const json_int_t unloaded = number_field(status, "unloaded_weights");
    const json_int_t lost = number_field(status, "lost_records");
    if (!folder) {
        finding_add(check, VERDICT_OK, "there is no state folder, so nothing outlasts a reboot");
        return;
    }
    finding_add(check, VERDICT_OK, "%s holds %s", folder,
                terminal_size(number_field(status, "state_bytes")).text);
    if (errors > 0) {
        finding_add(check, unsaved > 0 ? VERDICT_PROBLEM : VERDICT_NOTE,
                    "the folder has failed %lld time%s in this run; the latest: %s", errors,
                    plural(errors), text_field(status, "state_error", "unknown"));
        finding_advise(check, "The daemon's log has each failure. Load again whatever was refused "
                              "or damaged; if a write found the disk full, make room first.");
    }
    if (lost > 0) {
        finding_add(check, VERDICT_PROBLEM,
                    "models or weights were lost: %lld record%s damaged or missing at the start",
                    lost, lost == 1 ? " was" : "s were");
        finding_advise(check, "Load again whatever `amxgemmctl models` and `list` lack, and check "
                              "the disk, unless a crash has just cut a load short. This finding "
                              "stays until the daemon is restarted.");
    }
    if (unsaved > 0) {
        finding_add(check, errors > 0 ? VERDICT_PROBLEM : VERDICT_NOTE,
                    "%lld weight%s not on disk, and would not outlast a reboot", unsaved,
                    unsaved == 1 ? " is" : "s are");
        finding_advise(check, "The daemon may still be writing. Ask again in a moment.");
    }
    if (unloaded > 0) {
        finding_add(check, VERDICT_PROBLEM,
                    "%lld of its weights cannot be served for lack of memory", unloaded);
        finding_advise(check,
                       "Give the daemon more memory or a higher --memory-limit, and restart it.");
    }
}

static size_t count_damaged(const json_t *weights)
{
    size_t count = 0;
    size_t index;
    const json_t *weight;
    json_array_foreach (weights, index, weight)
        count += flag_field(weight, "damaged");
    return count;
}

static void name_some_damaged(const struct check *check, const json_t *weights)
{
    int named = 0;
    size_t index;
    const json_t *weight;
    json_array_foreach (weights, index, weight)
        if (flag_field(weight, "damaged") && named++ < DAMAGED_EXAMPLES)
            finding_advise(check, "ID %s, of user %lld: \"%s\"", text_field(weight, "id", "?"),
                           number_field(weight, "owner"), text_field(weight, "name", ""));
}

void diagnose_damage(const struct check *check, const struct symptoms *symptoms)
{
    json_int_t found = number_field(symptoms->status, "damaged_weights");
    size_t remaining = count_damaged(symptoms->weights);
    json_int_t unchecked = number_field(symptoms->status, "unchecked_weights");
    if (unchecked > 0) {
        finding_add(check, VERDICT_NOTE,
                    "the daemon has yet to check %lld kept weight%s for damage", unchecked,
                    plural(unchecked));
        finding_advise(check, "It checks each before its first use. Ask again in a moment.");
    }
    if (remaining > 0) {
        finding_add(check, VERDICT_PROBLEM, "%zu kept weight%s damaged, and not served", remaining,
                    remaining == 1 ? " is" : "s are");
        name_some_damaged(check, symptoms->weights);
        finding_advise(check, "Load each again, or drop it. `amxgemmctl list` marks them all.");
    } else if (found > 0) {
        finding_add(check, VERDICT_NOTE,
                    "this run found %lld kept weight%s damaged; your list has none now", found,
                    plural(found));
        finding_advise(check, "Root's list has every user's. Load again whatever is missing.");
    } else {
        finding_add(check, VERDICT_OK, "none has been found damaged");
        return;
    }
    finding_advise(check,
                   "The daemon's log has the details. Kept weights are sealed against "
                   "writing, so if this recurs, test the machine's memory%s.",
                   text_field(symptoms->status, "state_dir", NULL) ? " and the state folder's disk"
                                                                   : "");
}

void diagnose_models(const struct check *check, const struct symptoms *symptoms)
{
    size_t index, whole = 0;
    const json_t *model;
    json_array_foreach (symptoms->models, index, model) {
        const char *name = text_field(model, "name", "");
        const json_int_t older = number_field(model, "older_versions");
        whole += text_field(model, "version", NULL) && !flag_field(model, "damaged") &&
                 !flag_field(model, "unloaded");
        if (flag_field(model, "damaged")) {
            finding_add(check, VERDICT_PROBLEM, "\"%s\", of user %lld, is damaged, and not served",
                        name, number_field(model, "owner"));
            finding_advise(check, "Load it again, or drop it.");
        } else if (flag_field(model, "unloaded")) {
            finding_add(check, VERDICT_PROBLEM,
                        "\"%s\", of user %lld, is not served for lack of memory", name,
                        number_field(model, "owner"));
            finding_advise(check, "It is still in the state folder, and comes back when the daemon "
                                  "starts with room for it.");
        }
        if (older > 0) {
            finding_add(check, VERDICT_NOTE,
                        "clients still have %lld earlier version%s of \"%s\" open", older,
                        plural(older), name);
            finding_advise(check, "The memory is freed when the last of them closes it or exits.");
        }
    }
    finding_add(check, VERDICT_OK, "%zu model%s can be opened; shared content saves %s", whole,
                plural(whole),
                terminal_size(number_field(symptoms->status, "deduplicated_bytes")).text);
}

#define NEARLY_FULL 0.9

static double share_of(json_int_t used, json_int_t limit)
{
    return limit > 0 ? (double)used / (double)limit : 1; /* a daemon with no room at all */
}

/* Returns whether it is nearly full. */
static bool report_use(const struct check *check, const char *what, json_int_t used,
                       json_int_t limit)
{
    double share = share_of(used, limit);
    finding_add(check, share < NEARLY_FULL ? VERDICT_OK : VERDICT_PROBLEM,
                "%s take %s of %s (%d%%)", what, terminal_size(used).text,
                terminal_size(limit).text, (int)(100 * share));
    return share >= NEARLY_FULL;
}

void diagnose_memory(const struct check *check, const struct symptoms *symptoms)
{
    const json_t *status = symptoms->status;
    if (report_use(check, "weights", number_field(status, "packed_bytes"),
                   number_field(status, "memory_limit")))
        finding_advise(check,
                       "Past the limit, loads fail, and a replacement needs room for both "
                       "copies. Drop what `amxgemmctl models` and `list` show unused, or raise "
                       "--memory-limit.");
    if (report_use(check, "shared blocks", number_field(status, "shared_bytes"),
                   number_field(status, "shared_limit")))
        finding_advise(check, "Past the limit, clients cannot allocate. `amxgemmctl top` shows who "
                              "holds how much.");

    json_int_t budget = number_field(status, "budget_bytes");
    json_int_t others = number_field(status, "budget_others_bytes");
    json_int_t work = number_field(status, "budget_work_bytes");
    json_int_t used = number_field(status, "budget_weights_bytes") + work + others;
    if (budget > 0 && report_use(check, "all uses together", used,
                                 budget - number_field(status, "budget_reserved_bytes")))
        finding_advise(check,
                       "Past that, calls are refused whatever the limits. Blocks, ops and "
                       "connections count for %s, and other programs for %s. Drop some weights, "
                       "or give the daemon more memory.",
                       terminal_size(work).text, terminal_size(others).text);
}

/* Sums a field by user, or with no field counts the entries. The keys are the users' numbers. */
static json_t *sum_by_user(const json_t *entries, const char *user_field, const char *field)
{
    json_t *sums = json_object();
    size_t index;
    const json_t *entry;
    json_array_foreach (entries, index, entry) {
        char user[sizeof "-9223372036854775808"];
        snprintf(user, sizeof user, "%lld", number_field(entry, user_field));
        json_int_t sum = number_field(sums, user) + (field ? number_field(entry, field) : 1);
        json_object_set_new(sums, user, json_integer(sum));
    }
    return sums;
}

/* Takes over the sums, and returns how many users are near the limit. */
static int report_users(const struct check *check, const json_t *limits, const char *name,
                        json_t *sums)
{
    int count = 0;
    const char *user;
    const json_t *sum;
    json_object_foreach (sums, user, sum) {
        double share = share_of(json_integer_value(sum), number_field(limits, name));
        if (share < NEARLY_FULL)
            continue;
        finding_add(check, VERDICT_PROBLEM, "user %s is at %d%% of the limit on %s", user,
                    (int)(100 * share), name);
        finding_advise(check, "Have them use less, or raise it from `--user-limit %s=%lld`", name,
                       number_field(limits, name));
        count++;
    }
    json_decref(sums);
    return count;
}

void diagnose_user_limits(const struct check *check, const struct symptoms *symptoms)
{
    const json_t *limits = json_object_get(symptoms->status, "user_limits");
    const json_t *weights = symptoms->weights, *clients = symptoms->clients;
    json_t *contents = query_distinct_contents(weights);
    int count = report_users(check, limits, "weights", sum_by_user(contents, "owner", NULL));
    count += report_users(check, limits, "names", sum_by_user(weights, "owner", NULL));
    /* By default this one is the daemon's own limit, which diagnose_memory reports. */
    if (number_field(limits, "weight-bytes") < number_field(symptoms->status, "memory_limit"))
        count += report_users(check, limits, "weight-bytes",
                              sum_by_user(contents, "owner", "packed_bytes"));
    json_decref(contents);
    count += report_users(check, limits, "connections", sum_by_user(clients, "uid", NULL));
    count +=
        report_users(check, limits, "block-bytes", sum_by_user(clients, "uid", "shared_bytes"));
    if (count == 0)
        finding_add(check, VERDICT_OK, "none that you can see is near a limit");
}
