import java.lang.reflect.Field;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Stream;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.runtime.checkpoint.channel.InputChannelInfo;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonGenerator;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.operators.TwoInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamElementSerializer;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.types.RowKind;

/** Causes back pressure while capturing; on restore, logs each record that Flink hands to it. */
public final class Probe<T> extends AbstractStreamOperator<T> implements OneInputStreamOperator<T, T> {
    static final Queue<String> DELIVERED = new ConcurrentLinkedQueue<>();
    /** While capturing, how many records each probe has taken. */
    static final Map<String, Integer> TAKEN = new ConcurrentHashMap<>();
    /** The keyed state that a restore began with, if `logsState` is set. */
    static final Queue<String> STATE = new ConcurrentLinkedQueue<>();
    static volatile boolean logsState;
    /** The hex of an element to fail on. */
    static volatile String poison = "";

    static final class Poisoned extends RuntimeException {
        Poisoned(String message) {
            super(message);
        }
    }

    private static final long SLEEP_MS = 10;
    private static final ObjectMapper JSON = new ObjectMapper().enable(JsonGenerator.Feature.ESCAPE_NON_ASCII);

    private final String uid;
    private final boolean last;
    private transient Log log;

    /** Without a uid, the log names the operator by its id. */
    Probe(String uid, boolean last) {
        this.uid = uid;
        this.last = last;
    }

    public void open() throws Exception {
        log = new Log(this, uid, 0);
        log.logState();
    }

    public void processElement(StreamRecord<T> record) throws Exception {
        log.observe(record, last);
        if (!last && !Harness.restoring()) output.collect(record);
    }

    public static final class Two<A, B> extends AbstractStreamOperator<Long>
            implements TwoInputStreamOperator<A, B, Long> {
        private final String uid;
        private transient Log first;
        private transient Log second;

        Two(String uid) {
            this.uid = uid;
        }

        public void open() throws Exception {
            first = new Log(this, uid, 0);
            second = new Log(this, uid, 1);
            first.logState();
        }

        public void processElement1(StreamRecord<A> record) throws Exception {
            first.observe(record, true);
        }

        public void processElement2(StreamRecord<B> record) throws Exception {
            second.observe(record, true);
        }
    }

    /** One input of one subtask. */
    private static final class Log {
        private final AbstractStreamOperator<?> operator;
        private final String label;
        private final int input;
        private final boolean keyed;
        private final TypeSerializer<Object> serializer;
        private final ValueStateDescriptor<Long> descriptor = new ValueStateDescriptor<>("seen", Types.LONG);

        Log(AbstractStreamOperator<?> operator, String uid, int input) {
            this.operator = operator;
            this.label = uid == null ? operator.getOperatorID().toHexString() : uid;
            this.input = input;
            serializer = operator.getOperatorConfig().getTypeSerializerIn(input, operator.getUserCodeClassloader());
            keyed = operator.getOperatorConfig().getStatePartitioner(input, operator.getUserCodeClassloader()) != null;
            TAKEN.putIfAbsent(label, 0);
        }

        private ValueState<Long> seen() throws Exception {
            return operator.getKeyedStateBackend().getPartitionedState(
                    VoidNamespace.INSTANCE, VoidNamespaceSerializer.INSTANCE, descriptor);
        }

        void logState() throws Exception {
            if (!logsState || !keyed) return;
            ValueState<Long> seen = seen();
            try (Stream<Object> keys = operator.getKeyedStateBackend().getKeys("seen", VoidNamespace.INSTANCE)) {
                for (Object key : keys.toArray()) {
                    operator.setCurrentKey(key);
                    int subtask = operator.getContainingTask().getIndexInSubtaskGroup();
                    STATE.add(JSON.writeValueAsString(
                            Map.of("operator", label, "subtask", subtask, "key", key, "seen", seen.value())));
                }
            }
        }

        void observe(StreamRecord<?> record, boolean slowly) throws Exception {
            if (keyed) {
                ValueState<Long> seen = seen();
                seen.update(seen.value() == null ? 1 : seen.value() + 1);
            }
            if (!Harness.restoring()) {
                TAKEN.merge(label, 1, Integer::sum);
                if (slowly) Thread.sleep(SLEEP_MS);
                return;
            }
            InputChannelInfo channel = channel();
            Map<String, Object> line = new LinkedHashMap<>();
            line.put("operator", label);
            line.put("subtask", operator.getContainingTask().getIndexInSubtaskGroup());
            if (operator instanceof Two) line.put("input", input);
            line.put("gate", channel.getGateIdx());
            line.put("channel", channel.getInputChannelIdx());
            line.put("timestamp", record.getTimestamp() == Long.MIN_VALUE ? null : record.getTimestamp());
            line.put("value", Plain.of(record.getValue(), serializer));
            RowKind kind = Plain.kindOf(record.getValue());
            if (kind != RowKind.INSERT) line.put("row_kind", kind.name().toLowerCase(Locale.ROOT));
            DataOutputSerializer element = new DataOutputSerializer(64);
            new StreamElementSerializer<>(serializer).serialize(record, element);
            line.put("element", HexFormat.of().formatHex(element.getCopyOfBuffer()));
            if (poison.equals(line.get("element"))) throw new Poisoned("cannot process " + poison);
            DELIVERED.add(JSON.writeValueAsString(line));
        }

        /** No API tells an operator which channel a record came by, but the task's input knows. */
        private InputChannelInfo channel() throws ReflectiveOperationException {
            Object processor = field(operator.getContainingTask(), "inputProcessor");
            if (operator instanceof Two) processor = ((Object[]) field(processor, "inputProcessors"))[input];
            return (InputChannelInfo) field(field(processor, "input"), "lastChannel");
        }
    }

    static Object field(Object owner, String name) throws ReflectiveOperationException {
        for (Class<?> type = owner.getClass(); type != null; type = type.getSuperclass()) {
            for (Field field : type.getDeclaredFields()) {
                if (field.getName().equals(name)) {
                    field.setAccessible(true);
                    return field.get(owner);
                }
            }
        }
        throw new NoSuchFieldException(owner.getClass().getName() + "." + name);
    }
}
