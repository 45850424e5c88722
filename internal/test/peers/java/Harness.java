import io.questdb.client.Sender;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Path;

/** Drives QuestDB's Java client. ../README.md describes the arguments and commands. */
public final class Harness {
    public static void main(String[] args) throws IOException {
        if (args.length != 3 || !args[0].equals("names")) {
            throw new IllegalArgumentException("usage: Harness names WORKLOAD FILE");
        }
        Row[] rows = Workloads.load(args[1], Path.of(args[2]));
        System.gc(); // so that no run pays for collecting the file's text

        var input = new BufferedReader(new InputStreamReader(System.in));
        Sender sender = null;
        int frameRows = 0;
        System.out.println("ok");
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ", 3);
            switch (words[0]) {
                case "open" -> {
                    frameRows = Integer.parseInt(words[1]);
                    sender = Sender.fromConfig(words[2]);
                }
                case "write" -> {
                    long count = Long.parseLong(words[1]);
                    for (long done = 0; done < count; done += frameRows) {
                        writeFrame(sender, rows, (int) (done % rows.length), frameRows);
                    }
                }
                case "drain" -> sender.flush(); // over HTTP, every flush waits for its answer
                case "close" -> sender.close();
                default -> throw new IllegalArgumentException("unknown command " + line);
            }
            System.out.println("ok");
        }
    }

    private static void writeFrame(Sender sender, Row[] rows, int from, int count) {
        for (int i = from; i < from + count; i++) {
            rows[i].write(sender);
        }
        sender.flush();
    }
}
