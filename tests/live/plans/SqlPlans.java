import java.lang.reflect.Proxy;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.jobgraph.JobVertex;
import org.apache.flink.runtime.jobgraph.jsonplan.JsonPlanGenerator;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.graph.StreamEdge;
import org.apache.flink.streaming.api.graph.StreamGraph;
import org.apache.flink.streaming.runtime.partitioner.KeyGroupStreamPartitioner;
import org.apache.flink.table.api.PlanReference;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.api.internal.TableEnvironmentImpl;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;

/**
 * SqlPlans TABLES JOBS OUT: plans each job of the file JOBS, and runs none. For each it writes OUT/NAME.json, with the
 * REST plan, the compiled plan, the compiled plan of a later run of the planner, and the real tasks and edges.
 */
public final class SqlPlans {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final ClassLoader LOADER = SqlPlans.class.getClassLoader();

    /** Keeps the graph that would be submitted. */
    private static final class Planning extends StreamExecutionEnvironment {
        StreamGraph graph;
        final Map<Integer, Transformation<?>> steps = new HashMap<>();

        Planning(Configuration settings) {
            super(settings);
        }

        @Override
        public StreamGraph generateStreamGraph(List<Transformation<?>> sinks) {
            sinks.forEach(this::note);
            return super.generateStreamGraph(sinks);
        }

        private void note(Transformation<?> step) {
            steps.put(step.getId(), step);
            step.getInputs().forEach(this::note);
        }

        @Override
        public JobClient executeAsync(StreamGraph submitted) {
            graph = submitted;
            throw new IllegalStateException("only planned");
        }
    }

    public static void main(String[] args) throws Exception {
        String tables = Files.readString(Path.of(args[0]));
        String[] jobs = Files.readString(Path.of(args[1])).split("(?m)^-- job: ");
        for (String job : Arrays.copyOfRange(jobs, 1, jobs.length)) {
            String[] parts = job.split("\n", 2);
            try {
                JSON.writeValue(Path.of(args[2], parts[0] + ".json").toFile(), plan(tables + "\n" + parts[1]));
            } catch (Exception error) {
                Throwable cause = error;
                while (cause.getCause() != null) cause = cause.getCause();
                System.out.println(parts[0] + " is left out: " + cause.toString().lines().findFirst().orElse(""));
            }
        }
    }

    private static Map<String, Object> plan(String script) throws Exception {
        List<String> statements = new ArrayList<>();
        Map<String, String> settings = new HashMap<>(Map.of("parallelism.default", "2"));
        for (String statement : script.strip().split(";\\s*")) {
            if (statement.startsWith("SET ")) settings.put(statement.split("'")[1], statement.split("'")[3]);
            else statements.add(statement);
        }
        Planning env = new Planning(Configuration.fromMap(settings));
        StreamTableEnvironment tables = StreamTableEnvironment.create(env);
        settings.forEach(tables.getConfig()::set);
        List<String> inserts = new ArrayList<>();
        for (String statement : statements) {
            if (statement.startsWith("INSERT")) inserts.add(statement);
            else tables.executeSql(statement);
        }
        var set = tables.createStatementSet();
        inserts.forEach(set::addInsertSql);

        Map<String, Object> made = new LinkedHashMap<>();
        countNodesFromOne(tables);
        String compiled = set.compilePlan().asJsonString();
        made.put("compiled", JSON.readTree(compiled));
        made.put("compiled_later", JSON.readTree(set.compilePlan().asJsonString()));
        countNodesFromOne(tables);
        try {
            if (settings.containsKey("from-plan")) tables.loadPlan(PlanReference.fromJsonString(compiled)).execute();
            else set.execute();
        } catch (RuntimeException error) {
            if (env.graph == null) throw error;
        }
        JobGraph job = env.graph.getJobGraph();
        Object rest = JsonPlanGenerator.generatePlan(job);
        made.put("rest", Map.of("plan", rest instanceof String ? JSON.readTree((String) rest) : rest));
        List<Object> tasks = new ArrayList<>();
        for (JobVertex vertex : job.getVerticesSortedTopologicallyFromSources()) tasks.add(task(vertex, env));
        made.put("tasks", tasks);
        return made;
    }

    private static void countNodesFromOne(StreamTableEnvironment tables) throws ReflectiveOperationException {
        ((TableEnvironmentImpl) tables).getPlanner().getClass().getClassLoader()
                .loadClass("org.apache.flink.table.planner.plan.nodes.exec.ExecNodeContext")
                .getMethod("resetIdCounter").invoke(null);
    }

    private static Map<String, Object> task(JobVertex vertex, Planning env) throws Exception {
        StreamConfig head = new StreamConfig(vertex.getConfiguration());
        Map<String, String> names = new LinkedHashMap<>();
        for (var id : vertex.getOperatorIDs()) names.put(id.getGeneratedOperatorID().toHexString(), "");
        for (StreamConfig operator : head.getTransitiveChainedTaskConfigsWithSelf(LOADER).values()) {
            names.put(operator.getOperatorID().toHexString(), operator.getOperatorName());
        }
        List<Object> gates = new ArrayList<>();
        for (StreamEdge edge : head.getInPhysicalEdges(LOADER)) {
            var result = vertex.getInputs().get(gates.size()).getSource();
            Map<String, Object> gate = new LinkedHashMap<>();
            gate.put("sender", result.getProducer().getID().toHexString());
            gate.put("partition", result.getProducer().getProducedDataSets().indexOf(result));
            gate.put("partitioner", edge.getPartitioner().toString());
            Transformation<?> step = env.steps.get(edge.getSourceId());
            if (step != null && step.getOutputType() instanceof InternalTypeInfo) {
                var row = ((InternalTypeInfo<?>) step.getOutputType()).toRowType();
                gate.put("names", row.getFieldNames());
                gate.put("type", row.asSummaryString());
                if (edge.getPartitioner() instanceof KeyGroupStreamPartitioner) gate.put("key", key(edge));
            }
            gates.add(gate);
        }
        return new TreeMap<>(Map.of("id", vertex.getID().toHexString(), "name", vertex.getName(),
                "parallelism", vertex.getParallelism(), "operators", names, "gates", gates));
    }

    /** The columns that the edge's key selector asks for, in its order. */
    @SuppressWarnings("unchecked")
    private static Set<Integer> key(StreamEdge edge) throws Exception {
        Set<Integer> columns = new LinkedHashSet<>();
        Map<String, Object> answers = Map.of("isNullAt", true, "getLong", 0L, "getInt", 0,
                "getString", StringData.fromString(""), "getTimestamp", TimestampData.fromEpochMillis(0));
        Object row = Proxy.newProxyInstance(LOADER, new Class<?>[] {RowData.class}, (self, method, arguments) -> {
            columns.add((Integer) arguments[0]);
            return answers.get(method.getName());
        });
        var selector = KeyGroupStreamPartitioner.class.getDeclaredField("keySelector");
        selector.setAccessible(true);
        ((KeySelector<Object, ?>) selector.get(edge.getPartitioner())).getKey(row);
        return columns;
    }
}
