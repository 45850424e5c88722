import io.questdb.client.Sender;

/** A row that is ready to write. A process loads rows of one class, so the compiler can inline the call. */
interface Row {
    void write(Sender sender);
}
