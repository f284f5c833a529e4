import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.*;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.transformations.PartitionTransformation;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.runtime.typeutils.ExternalTypeInfo;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

/**
 * Planned SQL queries. Each is kept as far as its exchange, so the rows, the key and the partitioner are the
 * planner's, and a probe stands in for the operator behind it. The edge leads from `NAME-source` to `NAME`.
 */
public final class SqlJobs {
    private static final TypeInformation<Row> COLUMNS = ExternalTypeInfo.of(DataTypes.ROW(
            DataTypes.FIELD("id", DataTypes.BIGINT()),
            DataTypes.FIELD("flag", DataTypes.BOOLEAN()),
            DataTypes.FIELD("i8", DataTypes.TINYINT()),
            DataTypes.FIELD("i16", DataTypes.SMALLINT()),
            DataTypes.FIELD("i32", DataTypes.INT()),
            DataTypes.FIELD("i64", DataTypes.BIGINT()),
            DataTypes.FIELD("f32", DataTypes.FLOAT()),
            DataTypes.FIELD("f64", DataTypes.DOUBLE()),
            DataTypes.FIELD("narrow", DataTypes.DECIMAL(18, 2)),
            DataTypes.FIELD("wide", DataTypes.DECIMAL(38, 10)),
            DataTypes.FIELD("born", DataTypes.DATE()),
            DataTypes.FIELD("clock", DataTypes.TIME(3)),
            DataTypes.FIELD("coarse", DataTypes.TIMESTAMP(3)),
            DataTypes.FIELD("fine", DataTypes.TIMESTAMP(9)),
            DataTypes.FIELD("zoned", DataTypes.TIMESTAMP_LTZ(6)),
            DataTypes.FIELD("customer", DataTypes.STRING()),
            DataTypes.FIELD("digest", DataTypes.BYTES()),
            DataTypes.FIELD("nested", DataTypes.ROW(
                    DataTypes.FIELD("city", DataTypes.STRING()),
                    DataTypes.FIELD("zip", DataTypes.INT()),
                    DataTypes.FIELD("area", DataTypes.DECIMAL(20, 0)))),
            DataTypes.FIELD("codes", DataTypes.ARRAY(DataTypes.INT()))));

    private final Jobs jobs;
    final StreamTableEnvironment tables;

    SqlJobs(Jobs jobs) {
        this.jobs = jobs;
        this.tables = StreamTableEnvironment.create(jobs.env);
    }

    void build(String job) {
        probeExchange(job, switch (job) {
            case "sql" -> totals(job);
            case "sql-numbers" -> ranked(job, "flag, i8, i16, i32, i64, f32, f64");
            case "sql-times" -> ranked(job, "narrow, born, clock, coarse");
            case "sql-wide" -> ranked(job, "wide, fine, zoned, customer, digest");
            case "sql-nested" -> ranked(job, "nested");
            default -> throw new IllegalArgumentException("there is no job " + job);
        });
    }

    private Table totals(String job) {
        tables.createTemporaryView("orders",
                tables.fromDataStream(jobs.orders(job + "-rows", jobs.upstream, 0)).as("id", "customer", "amount"));
        return tables.sqlQuery("SELECT MAX(id), SUM(amount) FROM orders GROUP BY customer");
    }

    private Table ranked(String job, String key) {
        return ranked(job, COLUMNS, SqlJobs::row, key, "id");
    }

    /** A top-N query sends every column in its place, whichever of them make the key. */
    Table ranked(String job, TypeInformation<Row> columns, Endless.Maker<Row> maker, String key, String order) {
        tables.createTemporaryView("changes",
                tables.fromChangelogStream(jobs.source(job + "-rows", columns, jobs.upstream, 0, false, maker)));
        return tables.sqlQuery("SELECT * FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY " + key
                + " ORDER BY " + order + ") AS place FROM changes) WHERE place <= 3");
    }

    void probeExchange(String job, Table query) {
        List<Transformation<?>> others = new ArrayList<>(jobs.env.getTransformations());
        Transformation<?> step = tables.toChangelogStream(query).getTransformation();
        jobs.env.getTransformations().clear();
        others.forEach(jobs.env::addOperator);
        while (!(step instanceof PartitionTransformation)) step = step.getInputs().get(0);
        step.getInputs().get(0).setUid(job + "-source");
        jobs.probe(job, new DataStream<>(jobs.env, step), true);
    }

    /** Around 7 bytes, where SQL stops storing them in the slot. */
    static byte[] someBytes(long id) {
        byte[] bytes = new byte[(int) (Jobs.mix(id + 3) % 11)];
        for (int i = 0; i < bytes.length; i++) bytes[i] = (byte) Jobs.mix(id + i);
        return bytes;
    }

    private static Row row(long id) {
        long bits = Jobs.mix(id);
        long signed = id % 2 == 0 ? bits : -bits;
        // From 1906 to 2033, with no, three, six or nine digits after the second.
        int nanos = Jobs.pick(id, 1, 0, 120_000_000, 123_456_000, 999_999_999, 1);
        LocalDateTime time = LocalDateTime.ofEpochSecond(signed % 2_000_000_000L, nanos, ZoneOffset.UTC);
        LocalDateTime coarse = time.withNano(nanos / 1_000_000 * 1_000_000);
        BigInteger wide = Jobs.pick(id, 2, BigInteger.ZERO, BigInteger.valueOf(128), BigInteger.valueOf(signed),
                BigInteger.valueOf(signed).shiftLeft(60), BigInteger.ONE.subtract(BigInteger.TEN.pow(38)));
        Row nested = Row.of(Jobs.sometimesNull(id, 21, Jobs.name(id + 1)),
                Jobs.sometimesNull(id, 22, (int) (bits % 50)),
                Jobs.sometimesNull(id, 23, BigDecimal.valueOf(signed % 1000)));
        Row row = Row.ofKind(Jobs.pick(id, 3, RowKind.values()), id, id % 3 == 0, (byte) bits, (short) bits, (int) bits,
                signed, TypeJobs.someFloat(id), TypeJobs.someDouble(id), BigDecimal.valueOf(signed / 10, 2),
                new BigDecimal(wide, 10), time.toLocalDate(), coarse.toLocalTime(), coarse, time,
                time.withNano(nanos / 1000 * 1000).toInstant(ZoneOffset.UTC), Jobs.name(id), someBytes(id),
                nested, Jobs.pick(id, 4, new Integer[0], new Integer[] {1, null, 3}));
        for (int i = 1; i < row.getArity(); i++) row.setField(i, Jobs.sometimesNull(id, i, row.getField(i)));
        return row;
    }
}
