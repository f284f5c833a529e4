import static org.apache.flink.table.api.DataTypes.*;
import static org.apache.flink.table.api.Expressions.$;

import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.*;
import java.util.*;
import org.apache.flink.api.common.serialization.SerializerConfigImpl;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.table.runtime.typeutils.ExternalTypeInfo;
import org.apache.flink.table.types.DataType;
import org.apache.flink.types.Row;

/** Edges of SQL's collections, intervals and RAW, and of binary rows that `keyBy` hashes as Java's objects. */
public final class TableJobs {
    private static final DataType NOTE = RAW(
            TypeJobs.Note.class, Types.GENERIC(TypeJobs.Note.class).createSerializer(new SerializerConfigImpl()));
    private static final TypeInformation<Row> ARRAYS = ExternalTypeInfo.of(ROW(
            ARRAY(BOOLEAN()), ARRAY(TINYINT()), ARRAY(SMALLINT()), ARRAY(INT()), ARRAY(BIGINT().notNull()),
            ARRAY(FLOAT()), ARRAY(DOUBLE()), ARRAY(STRING()), ARRAY(BYTES()), ARRAY(DECIMAL(18, 2)),
            ARRAY(DECIMAL(38, 10)), ARRAY(DATE()), ARRAY(TIME(3)), ARRAY(TIMESTAMP(3)), ARRAY(TIMESTAMP_LTZ(9)),
            BIGINT()));
    private static final TypeInformation<Row> MIXED = ExternalTypeInfo.of(ROW(
            INTERVAL(YEAR(4), MONTH()), INTERVAL(DAY(6), SECOND(3)), MAP(STRING(), INT()), MAP(INT(), ARRAY(STRING())),
            MULTISET(STRING()), ARRAY(ARRAY(INT())), ARRAY(ROW(STRING(), MAP(BIGINT(), DOUBLE()))), NOTE,
            ARRAY(INTERVAL(DAY(6), SECOND(3))), ROW(STRING(), DECIMAL(5, 2)), BIGINT()));
    private static final TypeInformation<Row> SCALARS = ExternalTypeInfo.of(ROW(
            BIGINT(), STRING(), BOOLEAN(), TINYINT(), SMALLINT(), INT(), FLOAT(), DOUBLE(), BYTES(), DECIMAL(18, 2),
            DECIMAL(38, 10), DATE(), TIME(3), TIMESTAMP(3), TIMESTAMP(9), TIMESTAMP_LTZ(3), TIMESTAMP_LTZ(9)));
    private static final TypeInformation<Row> HASHABLE = Types.ROW(Types.STRING, Types.BOOLEAN, Types.BYTE,
            Types.SHORT, Types.INT, Types.FLOAT, Types.DOUBLE, Types.BIG_DEC,
            Types.BIG_DEC, Types.LOCAL_DATE, Types.LOCAL_TIME, Types.LOCAL_DATE_TIME, Types.LOCAL_DATE_TIME,
            Types.INSTANT, Types.INSTANT);

    private final Jobs jobs;
    private final SqlJobs sql;

    TableJobs(Jobs jobs) {
        this.jobs = jobs;
        this.sql = new SqlJobs(jobs);
    }

    void build(String job) {
        switch (job) {
            case "table-arrays" -> sql.probeExchange(job, sql.ranked(job, ARRAYS, TableJobs::arrays, "f15", "f15"));
            case "table-intervals" -> sql.probeExchange(job, sql.ranked(job, MIXED, TableJobs::mixed, "f0, f1", "f10"));
            case "table-array-keys" -> sql.probeExchange(
                    job, sql.ranked(job, ARRAYS, TableJobs::arrays, "f1, f3, f7, f10, f14", "f15"));
            case "table-map-keys" -> sql.probeExchange(
                    job, sql.ranked(job, MIXED, TableJobs::mixed, "f2, f4, f5, f6, f7", "f10"));
            case "table-to-objects" -> toStream(job, MIXED, TableJobs::mixed, "f10",
                    Types.INT, r -> Objects.hash(r.getField(1), r.getField(9)));
            case "table-to-string" -> toStream(job, Types.STRING, r -> (String) r.getField(1));
            case "table-to-tuple" -> toStream(job, Types.TUPLE(Types.STRING, Types.LONG),
                    r -> Tuple2.of((String) r.getField(1), (Long) r.getField(0)));
            case "table-to-row" -> toStream(job, HASHABLE,
                    r -> Row.project(r, new int[] {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16}));
            default -> throw new IllegalArgumentException("there is no job " + job);
        }
    }

    private <K> void toStream(String job, TypeInformation<K> keyType, KeySelector<Row, K> key) {
        toStream(job, SCALARS, TableJobs::scalars, "f0", keyType, key);
    }

    private <K> void toStream(String job, TypeInformation<Row> columns, Endless.Maker<Row> maker, String id,
            TypeInformation<K> keyType, KeySelector<Row, K> key) {
        var table = sql.tables.fromDataStream(jobs.source(job + "-rows", columns, jobs.upstream, 0, false, maker));
        // Without a step of its own, the planner would hand the source's own stream back.
        var rows = sql.tables.toDataStream(table.where($(id).isNotNull()));
        rows.getTransformation().setUid(job + "-source");
        jobs.probe(job, rows.keyBy(key, keyType), true);
    }

    private static Row scalars(long id) {
        long bits = Jobs.mix(id);
        long signed = id % 2 == 0 ? bits : -bits;
        int nanos = Jobs.pick(id, 1, 0, 120_000_000, 123_456_000, 999_999_999, 1);
        LocalDateTime fine = LocalDateTime.ofEpochSecond(signed % 2_000_000_000L, nanos, ZoneOffset.UTC);
        LocalDateTime coarse = fine.withNano(nanos / 1_000_000 * 1_000_000);
        BigInteger wide = Jobs.pick(id, 2, BigInteger.ZERO, BigInteger.valueOf(128), BigInteger.valueOf(signed),
                BigInteger.valueOf(signed).shiftLeft(60));
        Row row = Row.of(id, Jobs.name(id), id % 3 == 0, (byte) bits, (short) bits, (int) bits, TypeJobs.someFloat(id),
                TypeJobs.someDouble(id), SqlJobs.someBytes(id), BigDecimal.valueOf(signed / 10, 2),
                new BigDecimal(wide, 10), fine.toLocalDate(), coarse.toLocalTime(), coarse, fine,
                coarse.toInstant(ZoneOffset.UTC), fine.toInstant(ZoneOffset.UTC));
        return withNulls(row, id, 2, row.getArity());
    }

    private static Row withNulls(Row row, long id, int from, int to) {
        for (int i = from; i < to; i++) row.setField(i, Jobs.sometimesNull(id, i, row.getField(i)));
        return row;
    }

    /** More than 32 items take a second word of null bits. */
    @SuppressWarnings("unchecked")
    private static <T> T[] column(long id, int field, Class<T> type) {
        int size = field == 3 && id % 10 == 0 ? 33 : Jobs.pick(id, field, 0, 1, 2, 3);
        T[] items = (T[]) java.lang.reflect.Array.newInstance(type, size);
        for (int i = 0; i < size; i++) items[i] = (T) scalars(id + i).getField(field);
        return items;
    }

    private static Row arrays(long id) {
        String[] names = column(id, 1, String.class);
        if (names.length > 1) names[1] = null;
        return withNulls(Row.of(column(id, 2, Boolean.class), column(id, 3, Byte.class), column(id, 4, Short.class),
                column(id, 5, Integer.class), column(id, 0, Long.class), column(id, 6, Float.class),
                column(id, 7, Double.class), names, column(id, 8, byte[].class), column(id, 9, BigDecimal.class),
                column(id, 10, BigDecimal.class), column(id, 11, LocalDate.class), column(id, 12, LocalTime.class),
                column(id, 13, LocalDateTime.class), column(id, 16, Instant.class), id), id, 0, 15);
    }

    private static Row mixed(long id) {
        long signed = id % 2 == 0 ? Jobs.mix(id) : -Jobs.mix(id);
        int size = (int) (Jobs.mix(id + 1) % 3);
        Duration span = Duration.ofMillis(signed % Jobs.pick(id, 1, 1L, 1000L, 100_000L, 9_000_000_000L));
        List<String> names = TypeJobs.list("a " + Jobs.name(id), "").subList(0, size);
        Row inner = Row.of(Jobs.name(id), TypeJobs.map(List.of(id), List.of(TypeJobs.someDouble(id))));
        return withNulls(Row.of(Period.ofMonths((int) (signed % Jobs.pick(id, 2, 12, 2000))), span,
                TypeJobs.map(names, TypeJobs.list((int) signed, null)),
                TypeJobs.map(TypeJobs.list(-1, null).subList(0, size), TypeJobs.list(column(id, 1, String.class), null)),
                TypeJobs.map(names, List.of(2, 1)),
                Arrays.copyOf(new Integer[][] {column(id, 5, Integer.class)}, size),
                Arrays.copyOf(new Row[] {inner}, size), TypeJobs.note(id), Arrays.copyOf(new Duration[] {span}, size),
                Row.of(Jobs.sometimesNull(id, 11, Jobs.name(id)), BigDecimal.valueOf(signed % 1000, 2)), id), id, 0, 10);
    }
}
