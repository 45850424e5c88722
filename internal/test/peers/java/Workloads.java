import static java.time.temporal.ChronoUnit.MICROS;
import static java.time.temporal.ChronoUnit.NANOS;

import io.questdb.client.Sender;
import io.questdb.client.cutlass.line.array.DoubleArray;
import io.questdb.client.std.Decimal128;
import io.questdb.client.std.Decimal256;
import io.questdb.client.std.Decimal64;
import java.io.IOException;
import java.math.BigDecimal;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;

/** Turns each line of the file into a row that holds its values, parsed, and writes them by name. */
final class Workloads {
    private static final String NULL = "\\N";

    private record Column(String name, String type) {}

    static Row[] load(String workload, Path file) throws IOException {
        List<String> lines = Files.readAllLines(file);
        Column[] columns = Arrays.stream(lines.get(0).split("\t"))
                .map(cell -> cell.split(":"))
                .map(parts -> new Column(parts[0], parts[1]))
                .toArray(Column[]::new);
        String[] names = Arrays.stream(columns).map(Column::name).toArray(String[]::new);
        return lines.stream().skip(1).map(line -> {
            String[] fields = line.split("\t", -1);
            long micros = Long.parseLong(fields[1]);
            String[] cells = Arrays.copyOfRange(fields, 2, fields.length);
            return switch (workload) {
                case "narrow", "churn" -> narrow(cells, micros);
                case "wide" -> wide(names, cells, micros);
                case "logs" -> logs(cells, micros);
                case "sparse" -> sparse(names, cells, micros);
                case "mixed" -> mixed(fields[0], names, cells, micros);
                case "typed" -> typed(cells, micros);
                case "any" -> any(fields[0], columns, cells, micros);
                default -> throw new IllegalArgumentException("unknown workload " + workload);
            };
        }).toArray(Row[]::new);
    }

    private static String text(String cell) {
        return URLDecoder.decode(cell, StandardCharsets.UTF_8);
    }

    /** Equal symbols are one object, as they are in the Go workloads. */
    private static String symbol(String cell) {
        return text(cell).intern();
    }

    private static Row narrow(String[] cells, long micros) {
        String symbol = symbol(cells[0]), side = symbol(cells[1]);
        double price = Double.parseDouble(cells[2]), amount = Double.parseDouble(cells[3]);
        return s -> s.table("trades").symbol("symbol", symbol).symbol("side", side)
                .doubleColumn("price", price).doubleColumn("amount", amount).at(micros, MICROS);
    }

    private static Row mixed(String table, String[] sharedNames, String[] cells, long micros) {
        String[] names = Arrays.stream(sharedNames).map(name -> new String(name.toCharArray())).toArray(String[]::new);
        String symbol = symbol(cells[0]), side = symbol(cells[1]);
        double price = Double.parseDouble(cells[2]), amount = Double.parseDouble(cells[3]);
        return s -> s.table(table).symbol(names[0], symbol).symbol(names[1], side)
                .doubleColumn(names[2], price).doubleColumn(names[3], amount).at(micros, MICROS);
    }

    private static Row wide(String[] names, String[] cells, long micros) {
        String[] tags = Arrays.stream(cells, 0, 10).map(Workloads::symbol).toArray(String[]::new);
        long[] usage = Arrays.stream(cells, 10, 20).mapToLong(Long::parseLong).toArray();
        return s -> {
            s.table("cpu");
            for (int i = 0; i < tags.length; i++) {
                s.symbol(names[i], tags[i]);
            }
            for (int i = 0; i < usage.length; i++) {
                s.longColumn(names[tags.length + i], usage[i]);
            }
            s.at(micros, MICROS);
        };
    }

    private static Row logs(String[] cells, long micros) {
        String service = symbol(cells[0]), level = symbol(cells[1]), message = text(cells[2]);
        long latency = Long.parseLong(cells[3]);
        return s -> s.table("logs").symbol("service", service).symbol("level", level)
                .stringColumn("message", message).longColumn("latency", latency).at(micros, MICROS);
    }

    private static Row sparse(String[] names, String[] cells, long micros) {
        String symbol = symbol(cells[0]), side = symbol(cells[1]);
        double[] values = new double[cells.length - 2];
        int bits = 0;
        for (int i = 0; i < values.length; i++) {
            if (!cells[2 + i].equals(NULL)) {
                values[i] = Double.parseDouble(cells[2 + i]);
                bits |= 1 << i;
            }
        }
        int present = bits;
        return s -> {
            s.table("readings").symbol("symbol", symbol).symbol("side", side);
            for (int left = present; left != 0; left &= left - 1) {
                int i = Integer.numberOfTrailingZeros(left);
                s.doubleColumn(names[2 + i], values[i]);
            }
            s.at(micros, MICROS);
        };
    }

    /** The line protocol has no UUID, so it goes as text that is formatted beforehand. */
    private static Row typed(String[] cells, long micros) {
        String symbol = symbol(cells[0]), id = cells[1], note = text(cells[4]);
        var price = new Decimal64(Long.parseLong(cells[2].replace(".", "")), 2);
        boolean hasFee = !cells[3].equals(NULL);
        double fee = hasFee ? Double.parseDouble(cells[3]) : 0;
        return s -> {
            s.table("orders").symbol("symbol", symbol).stringColumn("id", id).decimalColumn("price", price);
            if (hasFee) {
                s.doubleColumn("fee", fee);
            }
            s.stringColumn("note", note).at(micros, MICROS);
        };
    }

    /** Takes any columns. It parses as it writes, so it is not for timing. */
    private static Row any(String table, Column[] columns, String[] cells, long micros) {
        return s -> {
            s.table(table);
            for (int i = 0; i < cells.length; i++) {
                if (!cells[i].equals(NULL)) {
                    put(s, columns[i], cells[i]);
                }
            }
            s.at(micros, MICROS);
        };
    }

    private static void put(Sender s, Column column, String cell) {
        String name = column.name();
        switch (column.type()) {
            case "SYMBOL" -> s.symbol(name, text(cell));
            case "VARCHAR" -> s.stringColumn(name, text(cell));
            case "BOOLEAN" -> s.boolColumn(name, Boolean.parseBoolean(cell));
            case "LONG" -> s.longColumn(name, Long.parseLong(cell));
            case "DOUBLE" -> s.doubleColumn(name, Double.parseDouble(cell));
            case "TIMESTAMP" -> s.timestampColumn(name, Long.parseLong(cell), MICROS);
            case "TIMESTAMP_NANOS" -> s.timestampColumn(name, Long.parseLong(cell), NANOS);
            case "DECIMAL64" -> s.decimalColumn(name, Decimal64.fromBigDecimal(new BigDecimal(cell)));
            case "DECIMAL128" -> s.decimalColumn(name, Decimal128.fromBigDecimal(new BigDecimal(cell)));
            case "DECIMAL256" -> s.decimalColumn(name, Decimal256.fromBigDecimal(new BigDecimal(cell)));
            case "DOUBLE_ARRAY" -> putArray(s, name, cell);
            default -> throw new IllegalArgumentException("a column of type " + column.type());
        }
    }

    private static void putArray(Sender s, String name, String cell) {
        String[] parts = cell.split("[:,]");
        int[] shape = Arrays.stream(parts[0].split("x")).mapToInt(Integer::parseInt).toArray();
        try (var array = new DoubleArray(shape)) {
            Arrays.stream(parts).skip(1).mapToDouble(Double::parseDouble).forEach(array::append);
            s.doubleArray(name, array);
        }
    }
}
