/* Prints the result of each step of using System V IPC and POSIX queues, with the key in argv[1]. */
#include <errno.h>
#include <mqueue.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(step) show(#step, (long)(step))

static void show(const char *step, long result) {
    printf("%s: %s %ld\n", step, result == -1 ? strerrorname_np(errno) : "", result);
}

static void ignore(int signal) { (void)signal; }

static void segments(key_t key) {
    struct shmid_ds status;
    SHOW(shmget(key, 100, 0));
    SHOW(shmget(key, 0, IPC_CREAT | 0600));
    int id = shmget(key, 100, IPC_CREAT | 0600);
    SHOW(shmget(key, 50, 0) == id);
    SHOW(shmget(key, 101, 0));
    SHOW(shmget(key, 100, IPC_CREAT | IPC_EXCL | 0600));
    char *text = shmat(id, NULL, 0);
    if (fork() == 0)
        _exit(!strcpy(shmat(shmget(key, 0, 0), NULL, 0), "shared"));
    wait(NULL);
    SHOW(strcmp(text, "shared"));
    SHOW(shmctl(id, IPC_STAT, &status) ?: status.shm_nattch * 1000 + status.shm_segsz);
    status.shm_perm.mode = 0400;
    SHOW(shmctl(id, IPC_SET, &status) ?: shmctl(id, IPC_STAT, &status) ?: status.shm_perm.mode);
    SHOW(shmctl(id, IPC_RMID, NULL));
    SHOW(shmget(key, 100, 0));
    SHOW(shmdt(shmat(id, NULL, SHM_RDONLY)));
    SHOW(shmdt(text));
    SHOW(shmat(id, NULL, SHM_RDONLY));
}

static void semaphores(key_t key) {
    SHOW(semget(key, -1, IPC_CREAT | 0600));
    int id = semget(key, 2, IPC_CREAT | 0600);
    SHOW(semget(key, 3, 0));
    SHOW(semctl(id, 1, SETVAL, 7) ?: semctl(id, 1, GETVAL));
    SHOW(semtimedop(id, &(struct sembuf){0, -1, 0}, 1, &(struct timespec){0, 1000}));
    if (fork() == 0) {
        while (semctl(id, 0, GETNCNT) == 0) {}
        semop(id, &(struct sembuf){0, 1, 0}, 1);
        while (semctl(id, 1, GETZCNT) == 0) {}
        _exit(kill(getppid(), SIGUSR1));
    }
    SHOW(semop(id, &(struct sembuf){0, -1, 0}, 1));
    SHOW(semop(id, &(struct sembuf){1, 0, 0}, 1));
    wait(NULL);
    SHOW(semctl(id, 0, IPC_RMID));
    SHOW(semctl(id, 0, GETVAL));
}

static void messages(key_t key) {
    struct msqid_ds status;
    long message[2] = {5, 42};
    int id = msgget(key, IPC_CREAT | 0600);
    SHOW(msgsnd(id, message, 8, 0));
    SHOW(msgrcv(id, message, 8, 4, IPC_NOWAIT));
    SHOW(msgrcv(msgget(key, 0), message, 8, 5, 0) + message[1]);
    msgctl(id, IPC_STAT, &status);
    status.msg_qbytes = 4;
    SHOW(msgctl(id, IPC_SET, &status));
    SHOW(msgsnd(id, message, 8, IPC_NOWAIT));
    SHOW(msgctl(id, IPC_RMID, NULL));
}

static void queues(key_t key) {
    char name[32], text[16];
    struct mq_attr sizes = {.mq_maxmsg = 2, .mq_msgsize = 16};
    sprintf(name, "/test-%d", key);
    SHOW(mq_open(name, O_RDONLY));
    SHOW(mq_open("/a/b", O_RDONLY | O_CREAT, 0600, NULL));
    SHOW(mq_open(name, O_RDONLY | O_CREAT, 0600, &(struct mq_attr){0}));
    mqd_t writer = mq_open(name, O_WRONLY | O_CREAT, 0600, &sizes);
    mqd_t reader = mq_open(name, O_RDONLY | O_NONBLOCK);
    SHOW(mq_open(name, O_RDONLY | O_CREAT | O_EXCL, 0600, NULL));
    SHOW(mq_receive(reader, text, sizeof text, NULL));
    SHOW(mq_send(reader, "no", 2, 0));
    SHOW(mq_send(writer, "yes", 3, 0));
    SHOW(mq_getattr(writer, &sizes) ?: sizes.mq_flags + sizes.mq_maxmsg * 10 + sizes.mq_curmsgs);
    SHOW(mq_unlink(name));
    SHOW(mq_unlink(name));
    SHOW(mq_receive(reader, text, sizeof text, NULL));
}

int main(int argc, char **argv) {
    key_t key = atoi(argv[argc - 1]);
    signal(SIGUSR1, ignore);
    segments(key);
    semaphores(key);
    messages(key);
    queues(key);
}
