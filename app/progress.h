/* One line on standard error that shows how a long run is going, if that is a terminal. */
#ifndef MM_APP_PROGRESS_H
#define MM_APP_PROGRESS_H

/* For one thread only. Cheap enough to call in a timed loop: it prints twice a second at most. */
void mm_progress_show(const char *stage, double done, double total);
/* Any thread calls this before it prints anything else. */
void mm_progress_clear(void);

#endif
