/* A private folder for one test's sockets and files. */
#ifndef SERVICE_SCRATCH_H
#define SERVICE_SCRATCH_H

struct path {
    char text[100]; /* fits a socket's address */
};

void scratch_create(void);
void scratch_remove(void);

/* A path in the folder that nothing has used yet. Other users can reach it, if they know it. */
struct path scratch_path(void);

#endif
