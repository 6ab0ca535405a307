/* Tables for people, whose rows are the objects of a report. */
#ifndef CTL_TABLE_H
#define CTL_TABLE_H

#include <jansson.h>

enum {
    TABLE_ID_COLUMNS = 16
};

/* A field's text, or `otherwise` if that is null or empty. */
const char *table_text(const json_t *row, const char *key, const char *otherwise);

/* The width for a column of such texts. A very long one pushes only its own row aside. */
int table_columns(const json_t *rows, const char *heading, const char *key, const char *otherwise);

/* Ends a row with the fields that are true, or above 0. The keys end with NULL. */
void table_print_flags(const json_t *row, const char *const *keys);

#endif
