package com.acme;

import static com.acme.Events.*;

import java.io.InputStream;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.*;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.PlanReference;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.RuntimeConverter;
import org.apache.flink.table.connector.source.*;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.types.DataType;
import org.apache.flink.types.Row;

/** Runs JOB.sql, whose last statement is an INSERT. It is also the `feed` connector of those scripts. */
public final class SqlJobs implements DynamicTableSourceFactory {
    /** The one job that runs from its compiled plan, and so has uids. */
    private static final String COMPILED = "sql-dedup-topn";

    public static void submit(StreamExecutionEnvironment env, String job, Path folder) throws Exception {
        StreamTableEnvironment tables = StreamTableEnvironment.create(env);
        String[] statements;
        try (InputStream script = SqlJobs.class.getResourceAsStream("/" + job + ".sql")) {
            statements = new String(script.readAllBytes(), StandardCharsets.UTF_8).strip().split(";\\s*");
        }
        for (String statement : Arrays.copyOf(statements, statements.length - 1)) {
            if (statement.startsWith("SET ")) tables.getConfig().set(statement.split("'")[1], statement.split("'")[3]);
            else tables.executeSql(statement);
        }
        String insert = statements[statements.length - 1];
        Path plan = folder.resolve("compiled-plan.json");
        if (job.equals(COMPILED)) tables.loadPlan(PlanReference.fromFile(plan)).execute();
        else tables.executeSql(insert);
    }

    private static Row row(String table, long n) {
        return switch (table) {
            case "bid" -> Row.of(n, 1000L + mix(n, 1, 150), 5000L + mix(n, 2, 400), money(n, 3), pick(n, 4, "Apple", "Google", "partner-feed"),
                    local(n), n % 4 == 0 ? null : Map.of("ua", pick(n, 5, "firefox", "safari")),
                    Row.of(pick(n, 6, "ios", "android"), mix(n, 7, 20)), Arrays.copyOf(new Integer[] {mix(n, 8, 99), null, 7}, mix(n, 9, 4)));
            case "auction" -> Row.of(1000L + n, "lot " + n + " from " + city(n, 1), money(n, 2).multiply(new BigDecimal("1000.0001")),
                    mix(n, 3, 20), Arrays.copyOf(new String[] {"vintage", "free-shipping"}, mix(n, 4, 3)),
                    Row.of(7000L + mix(n, 5, 60), city(n, 6)), time(n + 100_000).plusNanos(456_000));
            default -> throw new IllegalArgumentException("there is no table " + table);
        };
    }

    private record Table(String name, DataType type) implements ScanTableSource {
        public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
            DataStructureConverter converter = context.createDataStructureConverter(type);
            String table = name;
            boolean[] opened = {false};
            return SourceProvider.of(new Feed<>(n -> {
                if (!opened[0]) converter.open(RuntimeConverter.Context.create(SqlJobs.class.getClassLoader()));
                opened[0] = true;
                return (RowData) converter.toInternal(row(table, n));
            }));
        }

        public ChangelogMode getChangelogMode() { return ChangelogMode.insertOnly(); }
        public DynamicTableSource copy() { return this; }
        public String asSummaryString() { return "feed"; }
    }

    public DynamicTableSource createDynamicTableSource(Context context) {
        return new Table(context.getObjectIdentifier().getObjectName(), context.getPhysicalRowDataType());
    }

    public String factoryIdentifier() { return "feed"; }
    public Set<ConfigOption<?>> requiredOptions() { return Set.of(); }
    public Set<ConfigOption<?>> optionalOptions() { return Set.of(); }
}
